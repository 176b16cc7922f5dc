"""report.html in headless Chromium. The tests share one browser, and most of them one page."""

import shlex
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import pipeline
from benchmarks.reports import simulated
from pipeline.records.experiment import Status
from pipeline.records.journal import Entry, Writer
from pipeline.report.gather import gather
from tests.designs import TWO_GOALS
from tests.pages import (
    EDGE,
    SLOTS,
    chromium,
    crash,
    follow_links,
    heat,
    heat_sweep,
    opened,
    plots,
    series,
    visit,
    wait_until_drawn,
)
from tests.support import candidates, ended
from tests.test_answer import sweep_of

pytestmark = pytest.mark.xdist_group("page")
expect.set_options(timeout=60_000)

FAILED, UNFINISHED, UNSTARTED = "threshold-10_seed-2", "threshold-1000_seed-2", "threshold-1e+100_seed-2"
TIGHT, USUAL, LOOSE = "threshold-10_seed-0", "threshold-1000_seed-0", "threshold-1e+100_seed-0"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """It minimises, has two metrics, and has campaigns in every state."""
    odd = {FAILED: (crash, 4), UNFINISHED: (heat, 2), UNSTARTED: (heat, 0)}
    swept = ["sweep.abort.threshold=[1000, 1e100, 10]", "sweep.campaign.seed=[0, 1, 2]"]
    folder = heat_sweep(tmp_path_factory.mktemp("a #1 sweep"), *swept, plan=lambda each: odd.get(each.id, (heat, 4)))
    return pipeline.load_results(folder.path)


@pytest.fixture(scope="module")
def shared_page(browser, sweep):
    with opened(browser, sweep.folder.path) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.fill("#filter", "")
    visit(shared_page, f"#campaign={USUAL}")
    return shared_page


def column(page, heading):
    position = page.locator("#campaigns th").all_inner_texts().index(heading) + 1
    return page.locator(f"#campaigns tr:visible td:nth-child({position})").all_inner_texts()


def rerun_words(page):
    return shlex.split(page.inner_text("#rerun code"))


def click_point(page, plot, x, y):
    """With the mouse, at these values of the plot's axes."""
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    place = page.evaluate(
        """([id, x, y]) => {
            const area = document.getElementById(id), { xaxis, yaxis } = area._fullLayout;
            const { left, top } = area.getBoundingClientRect();
            return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [plot, x, y],
    )
    page.mouse.move(*place)
    page.wait_for_selector(f"#{plot} .hovertext")
    page.mouse.click(*place)


def test_the_page_leads_with_what_was_found_and_its_link_opens_the_best_run(page, sweep):
    lead = page.inner_text("#answer")
    assert lead.startswith("The best score so far is") and "(lower is better)" in lead
    assert all(line.strip() in lead for line in sweep.answer.splitlines())
    best = min((row for row in sweep.experiments if row["status"] == "done"), key=lambda row: row["score"])
    page.click("#answer a")
    expect(page.locator("#rerun mark")).to_have_text(f"{best['campaign']} {best['experiment']}")
    assert page.inner_text(".found code") == page.inner_text("#rerun code")


def test_the_map_puts_the_edge_where_the_solver_has_it_whichever_way_it_is_turned(page, sweep):
    (explanation,) = sweep.summary["explanations"]
    assert explanation["stability"]["text"] in page.inner_text("#explanation")
    for across, up in [("nu", "dt"), ("dt", "nu")]:
        page.select_option("#map-across", label=across)
        page.select_option("#map-up", label=up)
        drawn = series(page, "stability")
        assert (page.text_content("#stability .xtitle"), page.text_content("#stability .ytitle")) == (across, up)
        edge = drawn["edge"]
        for y, row in zip(edge["y"], edge["z"], strict=True):
            cells = [(x * y / EDGE, odds) for x, odds in zip(edge["x"], row, strict=True) if odds is not None]
            assert all((odds > 0) == (load > 1) for load, odds in cells if not 0.5 < load < 2)
        for name in ("stable", "unstable"):
            loads = [x * y / EDGE for x, y in zip(drawn[name]["x"], drawn[name]["y"], strict=True)]
            assert {load > 1 for load in loads} == {name == "unstable"}
    margin = next(each for name, each in drawn.items() if name.startswith("margin in dt"))
    assert margin["x"][0] == pytest.approx(drawn["champion"]["x"][0], rel=1e-4)
    assert margin["x"][1] * margin["y"][1] == pytest.approx(EDGE, rel=0.3)
    assert "edge's 95% interval" in drawn and page.locator("#stability .contourlevel path").count()


def test_the_parameter_that_matters_comes_first_and_scores_of_blow_ups_are_left_out(page):
    assert {"dt, for score", "dt, for stability"} <= set(series(page, "importance")["matters"]["y"])
    assert [page.text_content(f"#against-{place} .xtitle") for place in (1, 2)] == ["dt", "nu"]
    assert max(series(page, "against-1")["stable"]["y"]) < 100


def test_a_run_that_finished_far_beyond_its_start_is_not_drawn_as_healthy(page):
    visit(page, page.get_attribute(f"#campaigns a:text-is('{LOOSE}')", "href"))
    runs = series(page, "space")
    assert all(x * y < 1.1 * EDGE for x, y in zip(runs["done"]["x"], runs["done"]["y"], strict=True))
    visit(
        page,
        "#" + urlencode(dict(zip(["campaign", "run"], runs["finished, but diverged"]["customdata"][0], strict=True))),
    )
    assert "do not trust its score" in page.inner_text("#run")


def test_slot_use_has_the_jobs_slots_and_the_work_of_all_its_campaigns(page, sweep):
    (job,) = sweep.folder.jobs()
    run_seconds = sum(row["seconds"] for row in sweep.experiments)
    busy = run_seconds / SLOTS / job.span().seconds
    assert page.inner_text("figure:has(#timeline) span").endswith(f"4 slots, 9 campaigns, {busy:.0%} busy")
    layers = series(page, "timeline").values()
    slot_minutes = sum(layer["x"][1] * sum(layer["y"][:-1]) for layer in layers)
    assert 60 * slot_minutes == pytest.approx(run_seconds, rel=0.01)
    (bars,) = series(page, "parts").values()
    assert 3600 * sum(bars["x"]) == pytest.approx(job.span().seconds)
    assert bars["marker"]["color"][0] == series(page, "timeline")["finished runs"]["fillcolor"]


def test_every_link_resolves_and_only_runs_that_printed_have_one_to_a_log(page, sweep):
    for name, campaign in sweep.folder.campaigns.items():
        visit(page, page.get_attribute(f"#campaigns a:text-is('{name}')", "href"))
        assert name in page.inner_text("#title")
        history = campaign.history()
        shown = [run for run in history.experiments if run.status is not Status.DONE or run is history.champion]
        assert follow_links(page) == {campaign.run_path(run.id) / "output.log" for run in shown if run.index % 2}


def test_a_campaign_and_a_run_keep_their_address_through_back_and_reload(page, sweep):
    page.click(f"#campaigns tr:has(a:text-is('{TIGHT}')) td:nth-child(2)")
    expect(page.locator("#title")).to_contain_text(TIGHT)
    row = page.locator("#lost tr:has(a:text-is('output.log'))").first
    run = row.locator("a").first.inner_text()
    row.locator("a").first.click()
    expect(page.locator("#rerun mark")).to_have_text(f"{TIGHT} {run}")
    page.click("#run a:text-is('output.log')")
    expect(page.locator("body")).to_have_text(f"this is {run}")
    for come_back in (page.go_back, page.reload):
        come_back()
        wait_until_drawn(page)
        assert rerun_words(page)[-3:] == [str(sweep.folder.path), TIGHT, run]
        expect(page.locator("#title")).to_be_in_viewport()
    page.go_back()
    page.go_back()
    expect(page.locator("#rerun mark")).to_contain_text(USUAL)


def test_an_address_that_leads_nowhere_shows_no_other_command(page):
    for address, words in [("#campaign=gone", 'no campaign "gone"'), (f"#campaign={USUAL}&run=it9", 'no run "it9"')]:
        visit(page, address)
        assert words in page.inner_text("#unknown")
        assert not page.is_visible("#rerun")


def test_a_click_on_a_campaign_brings_it_into_view(page):
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#title")).not_to_be_in_viewport()
    page.locator(f"#campaigns a:text-is('{TIGHT}')").evaluate("link => link.closest('tr').click()")
    expect(page.locator("#rerun")).to_be_in_viewport()
    assert TIGHT in page.inner_text("#campaigns tr.chosen")
    page.evaluate("scrollTo(0, 0)")
    page.locator("#campaigns tr.chosen a").evaluate("link => link.click()")
    expect(page.locator("#rerun")).to_be_in_viewport()
    visit(page, page.get_attribute("nav a:text-is('Cost')", "href"))
    expect(page.locator("#cost h2")).to_be_in_viewport()
    assert TIGHT in page.inner_text("#title")


def test_the_table_leaves_tab_and_copying_to_the_browser(page):
    first, second, *_ = column(page, "campaign")
    page.locator("#campaigns a").first.focus()
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    page.keyboard.press("Control+C")
    assert page.evaluate("navigator.clipboard.readText()") == first
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_contain_text(second)


def test_swept_settings_have_columns_that_sort_as_numbers(page):
    page.click("#campaigns button:text-is('abort.threshold')")
    assert column(page, "abort.threshold") == ["1e+100"] * 3 + ["1000"] * 3 + ["10"] * 3
    for _ in ("descending", "ascending"):
        page.click("#campaigns button:text-is('score')")
        assert column(page, "score")[-2:] == ["-", "-"]
    scores = list(map(float, column(page, "score")[:-2]))
    assert scores == sorted(scores)


def test_the_filter_takes_words_numbers_and_comparisons_and_says_what_it_found(page):
    for query, expected in {
        "abort.threshold = 10, seed=0": {TIGHT},
        "1e3 DONE seed<1": {USUAL},
        "threshold>10 incomplete": {UNFINISHED, UNSTARTED},
        "failed": {FAILED},
    }.items():
        page.fill("#filter", query)
        assert set(column(page, "campaign")) == expected
        assert page.inner_text("#matches") == f"{len(expected)} of 9 campaigns match."
    page.fill("#filter", "sead=1")
    assert 'No campaign matches "sead=1". There is no column "sead"' in page.inner_text("#matches")


def test_a_click_on_a_run_picks_out_its_trace(page, sweep):
    points = series(page, "space")["aborted"]
    _, run = points["customdata"][0]
    click_point(page, "space", points["x"][0], points["y"][0])
    expect(page.locator("#run h3")).to_contain_text(run)
    traces = series(page, "traces")
    chosen = traces.pop(f"{run}, aborted")
    assert chosen["y"] == pytest.approx(sweep.traces(USUAL)[run]["residual"][1], rel=1e-4)
    others = [each for name, each in traces.items() if name.startswith("it")]
    assert all(each["line"]["width"] < chosen["line"]["width"] and each["opacity"] < 1 for each in others)


def test_early_aborts_are_spread_out_under_the_threshold_of_their_own_metric(page):
    assert series(page, "traces")["threshold = 1000"]["y"] == [1000, 1000]
    first, second = page.evaluate("[1, 2].map(step => byId('traces')._fullLayout.xaxis.d2p(step))")
    assert second - first > 30
    page.select_option("#metric", label="energy")
    assert "threshold = 1000" not in series(page, "traces")
    assert page.text_content("#traces .ytitle") == "energy"
    page.select_option("#metric", label="residual")


def test_logarithmic_axes_are_labelled_in_full(page):
    for plot in ("traces", "space"):
        labels = page.locator(f"#{plot} .xtick text").all_text_contents()
        values = [float(label.replace("\N{MINUS SIGN}", "-")) for label in labels]
        assert len(values) > 3 and values == sorted(set(values))


def test_a_setting_has_one_colour_which_no_kind_of_run_has(page):
    curves = {name.split()[0]: each["line"]["color"] for name, each in series(page, "curves").items()}
    for plot in ("scores", "costs"):
        (points,) = series(page, plot).values()
        assert dict(zip(points["x"], points["marker"]["color"], strict=True)) == curves
    of_runs = set(page.evaluate("Object.values(KINDS).map(kind => kind.colour)"))
    assert len({*curves.values(), *of_runs}) == 3 + len(of_runs)
    assert page.text_content("#scores .ytitle") == "score (lower is better)"


def test_every_command_can_be_copied(page):
    boxes = page.locator(".command:visible").all()
    assert boxes
    for box in boxes:
        box.get_by_role("button").click()
        assert page.evaluate("navigator.clipboard.readText()") == box.locator("code").inner_text()


def test_every_plot_is_saved_as_svg_with_its_title(page):
    for plot in plots(page):
        caption = page.locator(f"figure:has(#{plot}) figcaption")
        with page.expect_download() as download:
            caption.get_by_role("button").click()
        assert download.value.suggested_filename == f"{plot}.svg"
        drawing = ElementTree.parse(download.value.path()).getroot()
        assert caption.locator("span").inner_text() in drawing.itertext()
        assert drawing.findall(".//{*}g[@class='cartesianlayer']//{*}path") and not drawing.findall(".//{*}image")


def test_failed_and_unfinished_campaigns_say_how_they_stand(page):
    visit(page, f"#campaign={FAILED}")
    assert page.inner_text("#title").endswith("failed") and "it crashed" in page.inner_text("#reason")
    assert not page.is_visible("#rerun")
    visit(page, f"#campaign={UNFINISHED}")
    assert page.inner_text("#title").endswith("incomplete") and page.is_visible("#rerun")
    visit(page, page.get_attribute(f"#campaigns a:text-is('{UNSTARTED}')", "href"))
    assert page.inner_text("#standing") == "There is no champion."
    assert not {"traces", "space"} & set(plots(page))


def test_any_point_on_a_front_gives_its_parameters_and_command(browser, tmp_path):
    results = pipeline.load_results(heat_sweep(tmp_path, TWO_GOALS).path)
    front = results.front("main")
    with opened(browser, results.folder.path) as page:
        assert not {"scores", "costs"} & set(plots(page)) and not page.is_visible("#recommendation")
        assert len(series(page, "space")["on the front"]["x"]) == len(front) - 1
        end = front[-1]
        click_point(page, "space", end["output.drag"], end["output.lift"])
        expect(page.locator("#rerun mark")).to_have_text(f"main {end['experiment']}")
        shown = dict(zip(*(page.locator(f"#run {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
        assert [float(shown["dt"]), float(shown["nu"])] == pytest.approx([end["param.dt"], end["param.nu"]], rel=1e-4)
        assert follow_links(page)


def test_each_problem_has_its_own_lead_and_map_also_of_one_parameter_or_of_choices(browser, tmp_path):
    settings = ["parameters.nu=1.0", 'sweep.parameters.scheme=["explicit", {choices=["explicit", "implicit"]}]']
    with opened(browser, heat_sweep(tmp_path, *settings).path) as page:
        assert len(set(page.locator(".found mark").all_inner_texts())) == 2
        assert "scores" not in plots(page)
        low, high, *_ = series(page, "stability")["edge's 95% interval"]["x"]
        assert EDGE / 2 < low < EDGE < high < 2 * EDGE
        page.select_option("#problem", index=1)
        assert series(page, "stability")["zones"]["y"] == ["explicit", "implicit"]
        follow_links(page)


def test_a_page_of_500_campaigns_stays_readable(browser, tmp_path):
    gather(simulated(tmp_path, [10.0**power for power in range(1, 26)], 20, 2, 3, 5))
    with opened(browser, tmp_path) as page:
        assert len(series(page, "curves")) <= 6
        assert page.evaluate("document.body.scrollHeight") < 4000
        follow_links(page)
        page.fill("#filter", "seed-19")
        assert page.locator("#campaigns tbody tr:visible").count() == 25


@pytest.mark.parametrize("started", [False, True])
def test_a_users_text_stays_text_in_the_page_of_one_unfinished_campaign(browser, tmp_path, started):
    evil = "</script><img src=x onerror=alert(1)><a href='http://x'>{{7*7}}"
    folder = sweep_of(tmp_path, lambda *_: None, f'sweep.parameters.freq=[{{choices=["{evil}", "b"]}}]')
    planned = [candidate.model_copy(update={"params": {"freq": evil}}) for candidate in candidates(0, 4)]
    runs = [
        ended(planned[0], None, Status.FAILED, reason=f"{evil}\n{evil}"),
        *(ended(run, -2.5) for run in planned[1:3]),
    ]
    if started:
        Writer(next(iter(folder.campaigns.values())).journal_path).append(
            Entry(planned=planned), *(Entry(ended=r) for r in runs)
        )
    gather(folder)
    with opened(browser, tmp_path) as page:
        assert page.locator("img, a[href*='//x'], svg a").count() == 0
        assert "onerror" in page.text_content("#campaigns")
        assert (evil in page.inner_text("#lost")) == started
        follow_links(page)


def test_a_study_without_free_parameters_has_a_page_with_nothing_to_explain(tmp_path):
    fixed = ["parameters.dt=0.01", "parameters.nu=1.0", "campaign.candidates=1", "campaign.rounds=1"]
    html = (heat_sweep(tmp_path, *fixed, plan=lambda _: (heat, 1)).path / "report.html").read_text()
    assert "The best score is 4.1 " in html and '<section id="solver" hidden>' in html
