from tests.benchmarks.bench_soak import soak


def test_a_small_soak_is_flat_and_exact(tmp_path):
    assert not soak(6000, tmp_path)
