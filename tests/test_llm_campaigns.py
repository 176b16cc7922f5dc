"""Whole campaigns with a model, on real Dragon."""

import importlib.util
import json
import time

import numpy as np
import pytest

from pipeline.experiment.segments import SHARED_MEMORY
from pipeline.llm.planner import Plan
from pipeline.llm.questions import parse
from pipeline.records.folder import Folder
from pipeline.runtime.engine_files import PREFIX
from tests.model_servers import SMALL_MODEL, dead, scripted, small_model
from tests.support import MOODY, ROOT, rows, run, sets, summary, unavailable

pytestmark = pytest.mark.dragon


@pytest.fixture
def torch():
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("transformers")):
        unavailable("the small-model extra is not installed")


def campaign(out, *settings, **options):
    return run("pipeline.campaign", MOODY, "--out", out, *sets("parameters.mode=creeps", *settings), cwd=out, **options)


def test_a_judge_acts_or_watches_and_no_server_can_stall_a_campaign(tmp_path):
    def reply(request, _):
        time.sleep(600 * (request["model"] == "slow"))
        planning = "candidates" in json.dumps(request.get("response_format"))  # A greeting has no format.
        verdict = "continue" if request["model"] == "lenient" else "abort"
        return "nonsense" if planning or request["model"] == "nonsense" else json.dumps({"verdict": verdict})

    with scripted(reply) as url, dead() as nowhere:
        tables = [
            ("act", "m", url),
            ("shadow", "m", url),
            *(("act", model, url) for model in ("lenient", "slow", "nonsense")),
        ]
        listed = ", ".join(
            f"{{backend='openai', judge='{mode}', model='{model}', url='{where}', "
            f"timeout_s={1 if model == 'slow' else 30}}}"
            for mode, model, where in [*tables, ("act", "dead", nowhere)]
        )
        output = campaign(tmp_path, f"sweep.llm=[{listed}]", "campaign.planner=llm", "campaign.rounds=1").output
    act, shadow, lenient, slow, nonsense, gone = Folder(tmp_path).campaigns.values()
    counts = {name: entry["llm"]["judge"] for name, entry in summary(tmp_path).items()}

    def rules(each):
        return {(run.params["x"] > 0.5, run.verdict and run.verdict.rule) for run in each.history().experiments}

    assert rules(act) == {(False, None), (True, "judge")}
    assert all(rules(each) == {(False, None), (True, "threshold")} for each in (shadow, lenient, slow, nonsense, gone))
    assert counts[shadow.id]["matched"] == counts[shadow.id]["compared"] > 0 == counts[lenient.id]["matched"]
    for each, fate in ((slow, "late"), (nonsense, "malformed"), (gone, "error")):
        assert counts[each.id][fate] > 0 == counts[each.id]["answered"]
    assert "LLM judge:" in output and "LLM planner:" in output


def test_a_real_small_model_plans_and_judges_a_campaign(tmp_path, torch):
    with small_model() as url:
        llm = f"llm={{backend='openai', url='{url}', model='{SMALL_MODEL}', judge='shadow', max_tokens=48}}"
        campaign(
            tmp_path,
            llm,
            "campaign.planner=llm",
            "campaign.rounds=3",
            "campaign.start=[{x=0.9}]",
            "campaign.candidates=2",
        )
    result = summary(tmp_path)["main"]
    assert (result["status"], sum(result["counts"].values())) == ("done", 6)
    assert result["llm"]["planner"]["proposed"] + result["llm"]["planner"]["replaced"] == 5
    heard = [exchange for exchange in Folder(tmp_path).campaigns["main"].exchanges() if exchange.answer]
    assert {exchange.role for exchange in heard} == {"planner", "judge"}
    plans = [parse(each.answer, Plan) for each in heard if (each.role, each.fate) == ("planner", "answered")]
    offered = [item["params"]["x"] for plan in plans for item in plan.candidates]
    accepted = [float(row["param.x"]) for row in rows(tmp_path / "experiments.csv") if row["proposer"] == "llm"]
    assert 0 < len(accepted) == result["llm"]["planner"]["proposed"] and set(accepted) <= set(offered)
    assert all(exchange.messages and exchange.latency_s > 0 for exchange in heard)


@pytest.fixture
def engine(torch):
    return {
        "env": {
            "PYTHONPATH": f"{ROOT}/tests/fake_engine:{ROOT}",
            "CUDA_VISIBLE_DEVICES": "4,5,6",
            "USE_LLM_JUDGE": "1",
        }
    }


def test_dragon_inference_serves_a_jobs_campaigns_on_gpus_that_no_run_sees(tmp_path, engine):
    campaign(
        tmp_path,
        "campaign.planner=llm",
        "llm.model=on-a-v100",
        "llm.tensor_parallel=2",
        "sweep.experiment.gpus=[0, 1]",
        "campaign.rounds=1",
        **engine,
    )
    assert (tmp_path / "sweep.json").read_text().count('"judge":"act"') == 2
    assert [row["proposer"] for row in rows(tmp_path / "experiments.csv")] == ["llm", "bayes", "bayes", "bayes"] * 2
    for each in Folder(tmp_path).campaigns.values():
        assert "judge" in {run.verdict.rule for run in each.history().experiments if run.verdict}
        assert np.load(each.path / "champion.npz")["gpus"] == "6"
    assert Folder(tmp_path).jobs()[0].log_path.read_text().count("Pipeline Initialized") == 1
    assert not list(SHARED_MEMORY.glob(f"*{PREFIX}*"))


def test_a_model_that_dies_later_leaves_the_campaign_to_its_rules(tmp_path, engine):
    campaign(tmp_path, "llm.model=mortal", "llm.timeout_s=1", **engine)
    assert summary(tmp_path)["main"]["llm"]["judge"]["late"] > 0


@pytest.mark.parametrize(
    ("model", "setting", "words"),
    [("on-a-v100", "dtype=bfloat16", "Bfloat16 is only supported"), ("stuck", "start_timeout_s=2", "timeout_s = 2")],
)
def test_a_model_that_does_not_load_is_a_clear_error(tmp_path, engine, model, setting, words):
    output = campaign(tmp_path, f"llm.model={model}", f"llm.{setting}", code=1, **engine).output
    assert f"could not serve llm.model = '{model}'" in output and words in output
