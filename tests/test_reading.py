"""Numbers and lines, as solvers print them."""

import itertools
import math
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.cli import main
from pipeline.experiment.lines import MAX_LINE, Lines
from pipeline.experiment.numbers import captured, parse
from pipeline.experiment.observer import Observer
from pipeline.rules import Lessons
from pipeline.study.placeholders import fill
from tests.support import ROOT, spec

PATTERNS = [r"step (?P<step>\S+) res (?P<res>\S+)", r"cfl (?P<cfl>\S+)", r"^final (?P<score>\S+)$"]


def read(*chunks, patterns=PATTERNS, abort=None):
    reports, lines = [], Lines()
    chosen = spec(experiment={"command": "a", "patterns": patterns}, abort=abort or {})
    observer = Observer(chosen, Path(), Lessons(), lambda *report: reports.append(report))
    for chunk in chunks:
        observer.text(lines.feed(chunk))
    observer.text(lines.close())
    return reports, observer


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "1.0D+03": 1000.0,
        "3.78-101": 3.78e-101,
        "1.0+100": 1e100,
        "-.1969E-02": -0.001969,
        "1.5q2": 150.0,
        "****": math.inf,
        "-nan": math.nan,
        "-nan(ind)": math.nan,
        "NaNQ": math.nan,
        "-Infinity": -math.inf,
        "1.#INF": math.inf,
        "1.#QNAN0": math.nan,
        "(2.5e-3),": 0.0025,
        "12.5s": 12.5,
        "1,234.5": 1234.5,
        "\N{MINUS SIGN}4": -4.0,
        "1,5": None,
        "1,234": None,
        "1.2.3": None,
        "12:30": None,
        "0x1p3": None,
        "info": None,
        "": None,
    }.items(),
)
def test_numbers(text, value):
    assert repr(parse(text)) == repr(value)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["E", "D", "d", ""]))
def test_fortrans_forms_give_the_value_that_was_printed(value, letter):
    mantissa, exponent = f"{value:.16e}".split("e")
    assert parse(f"{mantissa}{letter}{int(exponent):+04}") == value


@pytest.mark.parametrize("group", [r"[\d.]+", r"\d+\.\d+", r"\d", r"[-+\d.eE]+", r"\S+"])
@pytest.mark.parametrize(("text", "value"), [("1.0+100", 1e100), ("1.0D+03", 1000), ("2.5e-7", 2.5e-7)])
def test_a_narrow_pattern_never_cuts_a_number_short(group, text, value):
    assert captured(re.search(f"res (?P<res>{group})", f"res {text} ok"), "res") == value


def test_fixed_width_columns_that_touch_stay_apart():
    match = re.match("(?P<a>.{6})(?P<b>.{6})", "1.2500-100.5")
    assert (captured(match, "a"), captured(match, "b")) == (1.25, -100.5)


NOISY = (
    b"\xef\xbb\xbfstep 1 res 1.0D+03\r\n\xff\xfe\x00 junk\n\x1b[31mstep 2 res \x1b[1m3.78-101\x1b[0m\r"
    b"step Step res Res\n" + b"." * 100_000 + b" step 3 res 4\x00 cfl 0.5\nfinal 1\nfinal 2.5"
)


@given(st.lists(st.integers(0, len(NOISY)) | st.integers(0, 100), max_size=12))
def test_noisy_output_reads_the_same_however_it_is_split(cuts):
    reports, observer = read(*(NOISY[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), None])))
    assert reports == [(1, {"res": 1000}), (2, {"res": 3.78e-101}), (3, {"res": 4, "cfl": 0.5})]
    assert observer.score == 2.5


@given(st.lists(st.binary() | st.sampled_from([b"step ", b" res ", b"1e999", b"\n", b"final ", b"nan", b"9" * 5000])))
def test_any_bytes_are_read_without_harm(chunks):
    reports, _ = read(*chunks)
    assert all(math.isfinite(step) and all(type(v) is float for v in metrics.values()) for step, metrics in reports)


@settings(max_examples=500)
@given(
    st.lists(st.text("0123456789.,+-eEdD*#nafi()_ \x1b[m\r\n", max_size=14), min_size=2, max_size=8), st.integers(1, 40)
)
def test_near_numbers_are_read_the_same_in_pieces_of_any_size(words, size):
    text = "".join(f"step {step} res {value}\n" for step, value in itertools.pairwise(words)).encode()
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    assert repr(read(*pieces)[0]) == repr(read(text)[0])


def test_an_endless_line_takes_bounded_memory_and_no_number_is_cut():
    lines = Lines()
    assert not any(lines.feed(b"123456789 " * 5000) for _ in range(100))
    text = lines.close()
    assert len(text) < MAX_LINE
    assert set(text.split()) == {"123456789", "[...]"}


def test_without_a_step_group_reports_are_counted():
    reports, _ = read(b"r 5\nt 1\nr 4\nt 1\nf 9\n", patterns=[r"r (?P<r>\S+)", r"t (?P<t>\S+)", r"f (?P<score>\S+)"])
    assert [step for step, _ in reports] == [1, 1, 2, 2]


def test_an_overflow_aborts_even_if_the_step_overflows_too():
    verdict = read(b"step 9 res 1\nstep **** res ****\nstep 11 res 1\n")[1].verdict
    assert (verdict.rule, verdict.step) == ("nonfinite", 9)


def test_an_unreadable_last_score_is_no_score_and_is_pointed_out():
    observer = read(b"final 1\nfinal 2,5\n")[1]
    assert (observer.score, observer.remark()) == (None, "1 values could not be read, such as score = '2,5'")


def test_a_fatal_line_stops_the_run_at_the_step_before_it():
    abort = {"rules": {"fatal": {"text": "^negative pressure", "patience": 2}}}
    reports, observer = read(b"negative pressure\nstep 7 res 1\nnegative pressure!\nstep 8 res 1\n", abort=abort)
    assert (len(reports), observer.verdict.step, observer.verdict.evidence) == (1, 7, "printed 'negative pressure!'")


def test_only_known_parameters_are_filled_in():
    deck = "dt {dt}; ${dt} $dt { dt } {other} {{dt}} box {box} {on} {name}"
    values = {"dt": 1e-5, "box": [1, 2], "on": True, "name": r"{dt}\1"}
    assert fill(deck, values) == r"dt 1.0e-05; ${dt} $dt { dt } {other} 1.0e-05 box 1 2 true {dt}\1"


def test_try_shows_what_is_read_and_where_it_would_stop(tmp_path, capsys):
    (log := tmp_path / "old.log").write_text("Step Temp TotEng\n 0 3 -2.0\n 50 1.6 -1.99\n 100 1.7 -1.5\n 150 9 9\n")
    assert main(["try", str(ROOT / "examples" / "lammps.toml"), str(log)]) == 0
    printed = capsys.readouterr().out
    assert "3 reports read" in printed and "-1.99" in printed
    assert "conserved: energy = -1.5 is more than 0.02 from its start, -2 at step 100" in printed
    log.write_text("nothing of interest")
    assert main(["try", str(ROOT / "examples" / "lammps.toml"), str(log)]) == 1
    assert "No pattern found: energy, score" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("pattern", "line", "value"),
    [
        (r"^(?P<x>\d+),[^,]*,", "4,125.48,1.9,0.1", 4),
        (r"^(?P<x>\d+)", "4,125.48,1.9", 4),
        (r"^(?P<x>\d+)", "4,125.48", 4),
        (r"^\w+,(?P<x>\d+)", "train,4,100,200", 4),
        (r"at \((?P<x>\d+)", "at (4,125.48)", 4),
        (r"epoch (?P<x>\d+)\.\d+ ", "epoch 3.17 loss", 3),
        (r"left (?P<x>\d+)d\d+h", "left 3d12h", 3),
        (r"dt (?P<x>[\d.]+)-\d+", "dt 1.5-100", 1.5),
        (r"on (?P<x>\d+)", "on 04.01.2027", 4),
        (r"^(?P<x>.{5})", "   1012345.6", 10),
        (r"loss (?P<x>[\d.]+)", "loss 1,234.5 ok", 1234.5),
        (r"E = (?P<x>[\d.]+).*T = (?P<t>\S+)", "E = 12,345.6 T = 300", 12345.6),
        (r"res (?P<x>[\d.]+).* in (?P<n>\d+)", "res 2.5e-7 in 12", 2.5e-7),
    ],
)
def test_a_number_is_never_extended_over_another_field(pattern, line, value):
    assert captured(re.search(pattern, line), "x") == value


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{dt:10.3e}|{n:5d}|{on:>5}", " 4.988e-06|   12| true"),
        ("{dt: .1E} {box:.1f}", " 5.0E-06 1.0 2.0"),
        ("{{n}} {{ n }} {{n:03d}} {{{n}}}", "12 12 012 {12}"),
        ("{n: 1} {n: {n}} {other:5d} ${n:-1}", "{n: 1} {n: 12} {other:5d} ${n:-1}"),
        ("{dt}", "0.000004988346256123246"),
    ],
)
def test_format_codes_and_doubled_braces(template, text):
    assert fill(template, {"dt": 4.988346256123246e-06, "n": 12, "on": True, "box": [1, 2]}) == text


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-20, 20).map(lambda power: 10.0**power))
def test_a_float_is_written_so_that_yaml_and_c_read_that_float(value):
    text = fill("{x}", {"x": value})
    assert yaml.safe_load(text) == float(text) == value


@pytest.mark.parametrize(
    ("setting", "code", "words"),
    [
        ("abort.rules.conserved.warmup=100", 1, "ended inside the warm-up of the rule 'conserved'"),
        ("abort.rules.conserved.patience=5", 1, "too short for the rule 'conserved' (patience = 5)"),
        ("experiment.success='^Total wall time'", 1, "It would have failed"),
        ("experiment.success='^survived'", 0, "Its score: 0.01"),
    ],
)
def test_try_says_what_would_not_work_in_a_campaign(tmp_path, capsys, setting, code, words):
    (log := tmp_path / "old.log").write_text(" 0 3 -2.0\n 50 1.6 -2.0\n 100 1.7 -2.0\nsurvived 0.01\n")
    assert main(["try", str(ROOT / "examples" / "lammps.toml"), str(log), "--set", setting]) == code
    assert words in capsys.readouterr().out


def test_a_number_is_not_extended_over_what_another_pattern_reads():
    assert read(b"[INFO] 3,125.48\n", patterns=[r"] (?P<step>\d+)", r",(?P<score>\S+)"])[0] == [(3, {})]
