"""Fair share, from sshare's text or slurmrestd's JSON."""

import json
from collections.abc import Callable, Iterable

import msgspec

from jobbus.model import FairShare, Share
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.reply import ReplyReader
from jobbus_plugins.collectors.slurm.schema import SCHEDULER, Real, ShareRecord, real

OnMalformed = Callable[[Exception], None]

SSHARE_COLUMNS = "Account,User,Partition,FairShare,NormShares,EffectvUsage"
_SSHARE_DECIMALS = 6


def parse_sshare(text: str, on_malformed: OnMalformed) -> FairShare:
    rows = []
    for line in text.splitlines():
        try:
            account, user, partition, factor, entitled, used = line.strip().split("|")
            figures = [_ratio(float(each)) if each else None for each in (factor, entitled, used)]
        except ValueError:
            on_malformed(ValueError(f"{line[:80]!r} is not {SSHARE_COLUMNS}"))
        else:
            rows.append((partition, Share(account, user, *figures)))
    return _fair_share(rows)


def read_shares(blocks: Iterable[bytes], on_malformed: OnMalformed) -> FairShare:
    records: list[ShareRecord] = []

    def decode_leniently(text: str, error: Exception) -> None:
        """API v0.0.40 writes `Infinity`, which is not JSON, for whoever has used nothing."""
        try:
            record = msgspec.convert(json.loads(text), ShareRecord)
            msgspec.msgpack.encode(record)  # `json` also lets half of a surrogate pair through
            records.append(record)
        except (ValueError, msgspec.ValidationError, RecursionError):
            on_malformed(error)

    records += list(ReplyReader("shares", ShareRecord, decode_leniently).read(blocks))
    # Only Fair Tree, the default algorithm, sets levels.
    fair_tree = any(real(record.fairshare.level) != 0 for record in records)
    return _fair_share([(record.partition or "", _share(record, fair_tree)) for record in records])


def _share(record: ShareRecord, fair_tree: bool) -> Share:
    is_user = "USER" in record.type
    if not fair_tree:
        factor = _classic_factor(record)
    else:  # it ranks only users: an account's 0 is a blank in sshare
        factor = real(record.fairshare.factor) if is_user else None
    return Share(
        account=(record.parent or "") if is_user else record.name,
        user=record.name if is_user else "",
        factor=_ratio(factor),
        entitled=_ratio(record.shares_normalized),
        used=_ratio(record.effective_usage),
    )


def _classic_factor(record: ShareRecord) -> float | None:
    """slurmrestd gives 0 for these. sshare works them out, as this does."""
    entitled, used = real(record.shares_normalized), real(record.effective_usage)
    if entitled is None or used is None:
        return None
    return 2 ** (-used / entitled) if entitled else 0.0


def _ratio(value: Real) -> float | None:
    figure = real(value)
    return None if figure is None else round(figure, _SSHARE_DECIMALS)


def _fair_share(rows: list[tuple[str, Share]]) -> FairShare:
    """Of a user's rows in one account, keep that with no partition, or else the first by name."""
    if not rows:
        raise PluginError("Slurm lists no shares: they need slurmdbd and priority/multifactor")
    shares: dict[tuple[str, str], Share] = {}
    for _, share in sorted(rows, key=lambda row: (row[1].account, row[1].user, row[0])):
        shares.setdefault((share.account, share.user), share)
    return FairShare(scheduler=SCHEDULER, shares=tuple(shares.values()))
