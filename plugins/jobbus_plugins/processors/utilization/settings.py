from typing import Annotated, Literal

from msgspec import Meta

from jobbus.plugin import ProcessorSettings, Span, doc


class UtilizationSettings(ProcessorSettings, frozen=True, kw_only=True):
    grace: Annotated[Span, doc("For this long after a job starts, no GPU of it is idle.")] = Span(
        300
    )
    idle_below: Annotated[
        float, Meta(gt=0, le=1), doc("A GPU is idle while its mean utilization is below this.")
    ] = 0.01
    by: Annotated[tuple[Literal["user"], ...], doc("Extra labels for the GPU-seconds.")] = ()
