"""`warpway advise` on real profiles of tests/profiles/faults.cu, and on ones written here."""

import csv
import functools
import gzip
import io
import lzma
import re
from pathlib import Path

import pytest
from conftest import ROOT

PROFILES = Path(__file__).parents[1] / "data" / "profiles"
DRAM = ("memory_bandwidth", "dram")
FAULTS = {
    "bandwidth": DRAM,
    "compute_fma": ("compute", "fma"),
    "compute_double": ("compute", "fp64"),
    "compute_tensor": ("compute", "tensor"),
    "occupancy_registers": ("occupancy", "registers"),
    "occupancy_shared": ("occupancy", "shared_memory"),
    "occupancy_block": ("occupancy", "block_size"),
    "latency": ("latency", "memory"),
    "latency_barrier": ("latency", "barrier"),
    "uncoalesced": ("uncoalesced", None),
    "bank_conflicts": ("bank_conflicts", None),
    "spills": ("spills", None),
    "divergence": ("divergence", None),
    "small_grid": ("small_grid", None),
    "grid_tail": ("small_grid", "tail"),
    "healthy_deep": DRAM,
    "healthy_repeated": DRAM,
    "healthy_host_read": ("link", None),
    "healthy_host_write": ("link", None),
    "healthy_tiny": ("launch", None),
}
# The details page has nothing on links.
DETAILS = FAULTS | dict.fromkeys(["healthy_host_read", "healthy_host_write"], ("unknown", None))
HEADER = ["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"]
TIME = "gpu__time_duration.sum"


@functools.cache
def real(name):
    return lzma.decompress((PROFILES / f"{name}.xz").read_bytes())


def table(rows, **options):
    text = io.StringIO()
    csv.writer(text, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue().encode()


def timed(*launches):
    """Each is a name, a number of blocks and microseconds."""
    rows = [HEADER]
    for number, (name, blocks, time) in enumerate(launches):
        rows += [[number, name, "Duration", "us", time], [number, name, "Grid Size", "", blocks]]
    return table(rows)


def by_name(kernels):
    return {re.search(r"(\w+)[<(]", kernel["name"])[1]: kernel for kernel in kernels}


def bounds(kernels):
    return {name: (found["bound"], found["cause"]) for name, found in by_name(kernels).items()}


def evidence(finding):
    return {entry["what"]: entry["value"] for entry in finding["evidence"]}


@pytest.fixture
def paths(tmp_path):
    def write(*contents):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}.csv").write_bytes(content)
        return [tmp_path / f"{number}.csv" for number in range(len(contents))]

    return write


@pytest.fixture
def advise(command, paths):
    return lambda *contents: command.json("advise", *paths(*contents))["kernels"]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("raw", FAULTS),
        ("german", FAULTS),
        ("details", DETAILS),
        ("base", DETAILS),
        ("french", DETAILS),
        ("both-names", DETAILS),
    ],
)
def test_finds_each_fault(advise, page, expected):
    kernels = advise(real(f"faults-{page}.csv"))
    assert bounds(kernels) == expected
    totals = [kernel["total_seconds"] for kernel in kernels]
    assert totals == sorted(totals, reverse=True)
    found = by_name(kernels)
    close = functools.partial(pytest.approx, rel=0.005)
    assert found["spills"]["mean_seconds"] == close(1.751e-3)
    assert found["bandwidth"]["mean_seconds"] == close(175.04e-6)
    assert found["bandwidth"]["blocks"] == 65536
    assert evidence(found["bandwidth"])["DRAM rate"] == close(2.954e12)
    assert evidence(found["bandwidth"])["long_scoreboard stalls"] == close(95.5)
    assert evidence(found["occupancy_shared"])["dynamic shared memory"] == close(120 << 10)
    conflicts = evidence(found["bank_conflicts"])["shared-memory wavefronts that are conflicts"]
    assert conflicts == close(100 * 31 / 32)
    assert [also["bound"] for also in found["occupancy_registers"]["also"]] == ["latency"]
    assert not any(found[name]["also"] for name in found if name.startswith("healthy"))
    assert found["healthy_repeated"]["name"] == "void healthy_repeated<uint4, 2>(T1 *, const T1 *)"
    assert found["healthy_repeated"]["launches"] == 2


@pytest.mark.parametrize("page", ["all", "names"])
def test_reads_the_bodies_of_sections(advise, page):
    kernels = advise(real(f"lean-{page}.csv"))
    assert len(kernels) == 11
    assert bounds(kernels).items() <= FAULTS.items()
    assert not any(kernel["missing"] for kernel in kernels)


@pytest.mark.parametrize("page", ["raw", "details"])
def test_leaves_cured_kernels_alone(advise, page):
    kernels = advise(real(f"cured-{page}.csv"))
    assert len(kernels) == 14
    assert {kernel["bound"] for kernel in kernels} == {"memory_bandwidth", "compute"}
    assert not any(kernel["also"] for kernel in kernels)


def test_reads_a_summary(advise):
    found = by_name(advise(real("faults-summary.csv")))
    assert found["healthy_repeated"]["launches"] == 2
    assert found["healthy_repeated"]["total_seconds"] == pytest.approx(181.1e-6, rel=0.001)
    assert found["divergence"]["bound"] == "divergence"


def test_says_what_the_default_set_leaves_open(advise):
    kernels = advise(real("live-basic.csv"))
    assert bounds(kernels) == {
        "bandwidth": DRAM,
        "bank_conflicts": ("memory_bandwidth", "l1"),
        "compute_fma": ("compute", None),
        "healthy_host_read": ("unknown", None),
        "latency": ("latency", None),
        "occupancy_registers": ("occupancy", "registers"),
        "small_grid": ("small_grid", None),
    }
    assert {
        "metric": "memory_l1_wavefronts_shared",
        "for": "bank conflicts",
        "flags": "--section SourceCounters --page raw",
    } in by_name(kernels)["bank_conflicts"]["missing"]


def test_guesses_nothing_from_times_alone(advise, command, paths):
    kernels = advise(real("live-metrics.csv"))
    assert {kernel["bound"] for kernel in kernels} == {"unknown"}
    text = command("advise", *paths(real("live-metrics.csv"))).stdout.decode()
    assert re.search(r"--section SpeedOfLight\s+sm__throughput\.avg", text)


def test_missing_metrics_are_in_the_sections_named(advise):
    rows = csv.DictReader(io.StringIO(real("lean-names.csv").decode()))
    collected = {(row["Section Name"], row["Metric Name"]) for row in rows}
    titles = {
        "SpeedOfLight": "GPU Speed Of Light Throughput",
        "ComputeWorkloadAnalysis": "Compute Workload Analysis",
        "MemoryWorkloadAnalysis_Chart": "Memory Workload Analysis Chart",
        "WarpStateStats": "Warp State Statistics",
        "InstructionStats": "Instruction Statistics",
        "LaunchStats": "Launch Statistics",
        "Occupancy": "Occupancy",
    }
    # Those of SourceCounters are on the raw page only.
    raw = real("faults-raw.csv").decode().rpartition('"ID",')[2]
    bare = table([HEADER, [0, "k()", "unheard__of.sum", "", 1]])
    kernels = advise(bare) + advise(real("live-basic.csv"))
    missing = {(entry["flags"], entry["metric"]) for k in kernels for entry in k["missing"]}
    assert len(missing) > 20
    for flags, metric in missing:
        section = flags.split()[1]
        if section == "SourceCounters":
            assert f'"{metric}"' in raw
        else:
            assert (titles[section], metric) in collected


@pytest.mark.parametrize(
    ("remark", "unchecked"),
    [
        ("Compute is more heavily utilized than Memory", set()),
        (
            "Uncoalesced global access, expected 8 sectors, got 64 (8.00x) at PC 0x10",
            {"coalescing"},
        ),
        ("Uncoalesced shared access, expected 8 sectors, got 64 (8.00x)", {"bank conflicts"}),
    ],
)
def test_a_remark_without_totals_is_not_taken_for_none(advise, remark, unchecked):
    rows = [[0, "k()", "Branch Instructions", "inst", 5], [0, "k()", "", "", "", remark]]
    [kernel] = advise(table([[*HEADER, "Rule Description"], *rows]))
    missing = {entry["for"] for entry in kernel["missing"]}
    assert missing & {"coalescing", "bank conflicts"} == unchecked


def judge(advise, metrics):
    rows = [[0, "k()", name, *value] for name, value in metrics.items()]
    return advise(table([HEADER, *rows]))[0]


IDLE = {"Duration": ("us", 99), "Memory [%]": ("%", 20), "SM [%]": ("%", 20)}
FULL = {"Achieved Occupancy": ("%", 90), "Theoretical Occupancy": ("%", 100)}
FEW = {"Achieved Occupancy": ("%", 12), "Theoretical Occupancy": ("%", 12.5)}
TENSOR = IDLE | {"SM [%]": ("%", 90), "Tensor (All)": ("%", 90)}
CONFLICTS = {
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": ("", 900),
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": ("", 1000),
}
STALL = "smsp__warp_issue_stalled_{}_per_warp_active.pct".format


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (IDLE, ["unknown"]),
        (FEW, ["unknown"]),
        (FEW | {"SOL DRAM": ("%", 30)}, ["unknown"]),
        (FEW | {"SOL DRAM": ("%", 90)}, ["memory_bandwidth"]),
        (FEW | IDLE, ["occupancy"]),
        (FEW | IDLE | {"SM [%]": ("%", 70)}, ["compute"]),
        (FULL | IDLE, ["latency"]),
        (FULL | IDLE | {"Achieved Occupancy": ("%", 20)}, ["occupancy"]),
        (FULL | IDLE | CONFLICTS, ["latency", "bank_conflicts"]),
        (FULL | IDLE | CONFLICTS | {STALL("short_scoreboard"): ("%", 60)}, ["bank_conflicts"]),
        (
            FULL | IDLE | CONFLICTS | {"SM Active Cycles": ("Kcycle", 200), "# SMs": ("SM", 132)},
            ["latency"],
        ),
        (
            FULL | IDLE | {"sass__inst_executed_local_loads": ("Kinst", 30)}
            | {"Executed Instructions": ("Minst", 1)},
            ["latency", "spills"],
        ),
        (FULL | IDLE | {"Avg. Active Threads Per Warp": ("", 22)}, ["latency", "divergence"]),
        (
            FULL | IDLE | {"Memory [%]": ("%", 70), "memory_l2_sectors_global": ("sectors", 800)}
            | {"memory_l2_sectors_global_ideal": ("sectors", 100)},
            ["uncoalesced"],
        ),
        (TENSOR | {"Avg. Active Threads Per Warp": ("", 15)}, ["compute", "divergence"]),
        (FULL | IDLE | {"Grid Size": ("", 128), "# SMs": ("", 132)}, ["latency"]),
        (IDLE | {"Grid Size": ("", 40), "# SMs": ("", 132)}, ["small_grid"]),
    ],
)  # fmt: skip
def test_weighs_partial_evidence(advise, metrics, expected):
    found = judge(advise, metrics)
    assert [finding["bound"] for finding in [found, *found["also"]]] == expected


@pytest.mark.parametrize(
    ("unit", "value", "other", "seconds"),
    [
        ("nsecond", "1,234", "7", 1234e-9),
        ("ns", "1.234", "7", 1234e-9),
        ("ns", "12,34,567", "7", 1234567e-9),
        ("ns", "1,23457E+06", "7", 1234570e-9),
        ("usecond", "1'234.5", "7", 1234.5e-6),
        ("\u00b5s", "1\u00a0234,5", "7", 1234.5e-6),
        ("us", "1,234", "7.5", 1234e-6),
        ("us", "1,234", "7,5", 1.234e-6),
        ("us", "1.234", "7,5", 1234e-6),
        ("msecond", "1.234", "7.5", 1.234e-3),
        ("ms", "0,125", "7", 0.125e-3),
        ("second", "2", "7", 2),
        ("s", "n/a", "7", None),
    ],
)
def test_reads_any_unit_and_locale(advise, unit, value, other, seconds):
    found = judge(advise, {TIME: (unit, value), "SM [%]": ("%", other)})
    assert found["mean_seconds"] == pytest.approx(seconds)


def resaved(rows, **options):
    """A spreadsheet pads the rows, and drops quotes and trailing zeros."""
    width = max(map(len, rows))
    rows = [[re.sub(r"^(\d+)\.00$", r"\1", cell) for cell in row] for row in rows]
    padded = [row + [""] * (width - len(row)) for row in rows]
    return table(padded, quoting=csv.QUOTE_MINIMAL, lineterminator="\r\n", **options)


def with_commas(rows):
    swap = str.maketrans(",.", ".,")
    return [[c.translate(swap) if re.fullmatch(r"[\d,.]+", c) else c for c in row] for row in rows]


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: b"\xef\xbb\xbf" + resaved(rows),
        lambda rows: resaved(with_commas(rows), delimiter=";"),
        lambda rows: resaved(rows, delimiter="\t").decode().encode("utf-16"),
        lambda rows: b"\xfe\xff" + table(rows).decode().encode("utf-16-be"),
        lambda rows: resaved([["Profile"], [], rows[0], *sorted(rows[1:], key=lambda r: r[12])]),
        lambda rows: table(rows[:9]) + b'==PROF== "x\nok\n\n' + table(rows[9:]) + b"42\nDone, bye",
        lambda rows: table(rows[:9]) + table(rows[9:]).replace(b" ", "\u00a0".encode()),
    ],
    ids=["bom", "semicolons", "utf-16", "big-endian", "sorted", "chatter", "no-break spaces"],
)
def test_reads_files_saved_again(advise, save):
    original = real("live-basic.csv")
    rows = list(csv.reader(io.StringIO(original[original.index(b'"ID"') :].decode())))
    assert advise(save(rows)) == advise(original)


@pytest.mark.parametrize(
    "output",
    [b'{\n  "seconds": 12\n}\n', b'step 1, "warm up\n', b"10 warm, 99 timed, M=1, N=2, K=3\n"],
)
def test_passes_over_a_programs_output(advise, output):
    first, second = real("live-metrics.csv"), real("cured-raw.csv")
    assert advise(output.join([first, second, b""])) == advise(first + second)


def test_joins_tables_of_unlike_delimiters(advise):
    kernels = advise(timed(("a", 1, 9)) + timed(("b", 1, 5)).replace(b",", b";"))
    assert [kernel["name"] for kernel in kernels] == ["a", "b"]


def test_summarises_launches_of_one_shape(advise):
    quick = {"Duration": ("us", 10), "SM [%]": ("%", 90)}
    slow = {"Duration": ("us", 100), "SOL DRAM": ("%", 90)}
    launches = enumerate([quick, slow, quick])
    rows = [[n, "k()", name, *value] for n, metrics in launches for name, value in metrics.items()]
    [kernel] = advise(table([HEADER, *rows]))
    assert kernel["bound"] == "memory_bandwidth"
    times = [kernel[f"{which}_seconds"] for which in ["shortest", "mean", "longest", "total"]]
    assert times == pytest.approx([10e-6, 40e-6, 100e-6, 120e-6])
    kernels = advise(timed(("k()", 1, 5), ("k()", 2, 7), ("k()", 1, 5)))
    assert [(kernel["blocks"], kernel["launches"]) for kernel in kernels] == [(1, 2), (2, 1)]


def test_a_baseline_makes_a_regression_fail(command, paths):
    cured, faulty = paths(real("cured-details.csv"), real("faults-raw.csv"))
    assert "slower than in the baseline" in command.error("advise", "--baseline", cured, faulty)
    result = command.json("advise", faulty, "--baseline", cured, status=1)
    assert result["kernels"] == command.json("advise", cured, faulty)["kernels"]
    assert "error" not in command.json("advise", "--baseline", faulty, cured)
    [other] = paths(table([HEADER, [0, "other", TIME, "ns", 5000]]))
    assert "no kernel is timed in both" in command.error("advise", "--baseline", other, faulty)


def test_shows_what_regressed(advise, command, paths):
    profiles = real("cured-details.csv"), real("faults-raw.csv")
    pairs = advise(*profiles)
    assert [pair["outcome"] for pair in pairs] == (
        ["regressed"] * 13 + ["only_after"] * 6 + ["unchanged"]
    )
    found = by_name(pairs)
    assert pairs[0] is found["spills"]
    assert found["bandwidth"]["time_ratio"] == pytest.approx(2.035, abs=0.005)
    for name, cause in {
        "spills": "instructions on local memory",
        "bandwidth": "DRAM traffic",
        "occupancy_registers": "registers a thread",
        "occupancy_shared": "dynamic shared memory",
        "occupancy_block": "threads a block",
        "bank_conflicts": "shared-memory wavefronts that are conflicts",
        "divergence": "active threads a warp",
        "small_grid": "blocks",
    }.items():
        assert cause in [change["what"] for change in found[name]["changes"]]
    assert not found["healthy_repeated"]["changes"]
    assert found["compute_fma"]["before"] is None
    text = command("advise", *paths(*profiles)).stdout.decode()
    assert "Regressed: small_grid(float *, const float *)\n  Time        43.3 us -> 441 us" in text
    assert "blocks: 1,056 -> 16;" in text
    text = command("advise", *paths(*reversed(profiles))).stdout.decode()
    assert "0 regressed, 13 improved, 1 unchanged, 6 only before, 0 only after" in text


def test_pairs_kernels_by_shape_then_name(advise):
    before = timed(("a()", 1, 10), ("a()", 2, 90), ("b(int)", 1, 50), ("c()", 1, 2), ("d()", 1, 9))
    after = timed(
        ("a()", 2, 91), ("a()", 3, 20), ("b(long)", 1, 25), ("c()", 1, 2.3), ("e()", 1, 9)
    )
    assert [(pair["name"], pair["outcome"]) for pair in advise(before, after)] == [
        ("a()", "regressed"),
        ("e()", "only_after"),
        ("b(long)", "improved"),
        ("d()", "only_before"),
        ("a()", "unchanged"),
        ("c()", "unchanged"),
    ]
    [pair] = advise(timed(("old()", 1, 10)), timed(("new()", 1, "n/a")))
    assert (pair["outcome"], pair["time_ratio"]) == ("not_timed", None)


def test_prints_advice_for_people(command):
    text = command("advise", "-", input=real("faults-raw.csv")).stdout.decode()
    assert max(map(len, text.splitlines())) <= 100
    block = next(block for block in text.split("\n\n") if block.startswith("occupancy_registers"))
    for words in ["248 us", "limited by registers", "registers a thread: 168", "__launch_bounds__"]:
        assert words in block
    assert re.search(r"Can hurt .* spill.*\n  See +docs/advise.md#occupancy", block)
    assert "Missing" not in text


def test_names_stay_text(advise, command, paths):
    name = 'k<"a", 1>\x1b[2J\n%s%n\u202e\\\u00e9()'
    profile = timed((name, 1, 5))
    assert advise(profile)[0]["name"] == name
    for arguments in [paths(profile), paths(profile, timed(("\x1b]0;x", 1, 9)))]:
        text = command("advise", *arguments).stdout.decode()
        assert "\x1b" not in text
        assert "\u202e" not in text
        assert "\\x1b[2j\\x0a%s%n" in text.lower()
    assert advise(timed(("k?", 1, 5)).replace(b"?", b"\xff"))[0]["name"].lower() == "k\\xff"


NO_COUNTERS = b"==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - The user does not have permission"
NSYS = b"Time (%),Total Time (ns),Instances,Avg (ns),Name\n100.0,5,1,5.0,k()\n"
NVPROF = b'==7== NVPROF is profiling process 7\n"Type","Time(%)","Time","Calls","Avg","Name"\n'
NOT_PROFILES = {
    "is empty": b"\n",
    "no header": b"a,b\n1,2\n",
    'no "Kernel Name" column': b"==PROF== Connected\nID,Metric Name,Metric Value\n0,Duration,5\n",
    "ncu --import": b"NVR\0\2\0\0\0",
    "compressed": gzip.compress(b"text"),
    "NVreg_RestrictProfilingToAdminUsers": NO_COUNTERS,
    "profiled no kernel": b"==WARNING== No kernels were profiled.\n",
    "Nsight Systems": NSYS,
    "nvprof": NVPROF,
    "without --csv": real("text-page.txt"),
    "source or session": b'"Kernel Name","k(uchar4 *__restrict__)",\n"Address","Source"\n',
    "Compute's window": b"ID,Function Name,gpu__time_duration.sum [us]\n0,k,5\n",
    "no launches": table([HEADER]),
}


@pytest.mark.parametrize("words", NOT_PROFILES)
def test_refuses_other_files(command, paths, words):
    good, bad = paths(timed(("k()", 1, 5)), NOT_PROFILES[words])
    message = command.error("advise", good, bad)
    assert message.startswith(f"{bad}: ")
    assert words in message
    assert re.search(r"`ncu .*--csv.*`", message)


DAMAGED = {
    "line 3 stops in the middle": timed(("k()", 1, 5))[:-3],
    "line 2 stops in the middle": table([HEADER, [0, "k()", "Duration"]]),
    'line 2: Duration is "fast"': timed(("k()", 1, "fast")),
    'Duration is "1.2.3"': timed(("k()", 1, "1.2.3")),
    "whether 1,234 has decimals or thousands": timed(("k()", 1, "1,234")),
    'unit of Duration is "cycle"': table([HEADER, [0, "k()", "Duration", "cycle", 5]]),
    f'unit of {TIME} is ""': table([["ID", "Kernel Name", TIME], [0, "k()", 5]]),
    "too large for a percentage": table([HEADER, [0, "k()", "SM [%]", "%", "19.038.107"]]),
    "UTF-16": b"\xff\xfea",
}


@pytest.mark.parametrize("words", DAMAGED)
def test_refuses_damage(command, paths, words):
    assert words in command.error("advise", *paths(DAMAGED[words]))


def test_refuses_what_it_cannot_read(command, tmp_path):
    assert "No such file" in command.error("advise", tmp_path / "absent.csv")
    assert "Is a directory" in command.error("advise", tmp_path)
    assert "a profile" in command.error("advise", status=2)


@pytest.mark.skipif(not (ROOT / "cli").exists(), reason="no sources")
def test_each_link_has_its_section():
    source = (ROOT / "cli" / "advise_advice.c").read_text()
    links = re.findall(r'\{"\w+",\s+(?:NULL|"\w+"),\s+"([\w-]+)"', source)
    assert len(links) == len(re.findall(r"\[[A-Z_\d]+\] =", source)) - 1
    parts = re.split(r"^### (.*)\n", (ROOT / "docs" / "advise.md").read_text(), flags=re.M)
    sections = dict(
        zip((t.lower().replace(" ", "-") for t in parts[1::2]), parts[2::2], strict=True)
    )
    assert set(links) <= set(sections)
    assert all("**Warpway:**" in sections[link] for link in set(links) - {"profiling"})
