"""How many compilers a build starts, on machines that are made up in a folder."""

import subprocess
from pathlib import Path

import pytest

MODULE = Path(__file__).resolve().parents[2] / "cmake/Jobs.cmake"
GIB = 1 << 30
V1 = "4:memory:/job\n3:cpu,cpuacct:/job\n"


@pytest.mark.parametrize(
    ("membership", "limits", "free_gib", "jobs"),
    [
        ("", {}, 512, 64),
        ("", {}, 6, 4),
        ("", {}, 1, 1),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 512, 64),
        ("0::/\n", {"cpu.max": "250000 100000"}, 512, 3),
        ("0::/pod/job\n", {"pod/memory.max": 3 * GIB, "pod/job/memory.max": "max"}, 512, 2),
        (
            V1,
            {"cpu,cpuacct/job/cpu.cfs_quota_us": 500000, "cpu,cpuacct/job/cpu.cfs_period_us": 100000},
            512,
            5,
        ),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": -1, "cpu,cpuacct/job/cpu.cfs_period_us": 100000}, 512, 64),
        (V1, {"memory/memory.limit_in_bytes": 9 * GIB}, 512, 6),
        (V1, {"memory/job/memory.limit_in_bytes": 9223372036854771712}, 512, 64),
    ],
)
def test_jobs_fit_the_cores_and_memory_that_may_be_used(tmp_path, membership, limits, free_gib, jobs):
    files = {"proc/self/cgroup": membership} | {
        f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in limits.items()
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = tmp_path / "count.cmake"
    count = f'cutline_count_jobs("{tmp_path}" 64 {free_gib * 1024} jobs)'
    script.write_text(f'include("{MODULE}")\n{count}\nmessage("${{jobs}}")\n')
    done = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
    assert done.stderr.split()[-1] == str(jobs)
