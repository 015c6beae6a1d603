import pytest

from accounts.base.errors import Refused
from accounts.base.units import DAY
from scheduling.simulator.generator import SHAPES, generate
from scheduling.simulator.reading import read_scenario
from scheduling.simulator.writing import write_scenario
from tests.simulator.folders import FILES, JOBS_HEADER, write_folder


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("nodes.csv", "node,gpus\n", "no nodes"),
        ("nodes.csv", "node,gpus\nn1,8\nn1,8", "line 3.*line 2 already"),
        ("nodes.csv", "node,gpus\nn1,0", "line 2.*from 1"),
        ("nodes.csv", "node,gpus\nn 1,8", "space"),
        ("nodes.csv", "node,gpus\nn1,8\nTotal,8", "line 3.*a sum"),
        ("nodes.csv", "node,rack\nn1,r1", "gpus"),
        ("budgets.csv", "account,share\na,60\nb,60", "line 3.*120%"),
        ("budgets.csv", "account,share\na,50\nb/c,50", "no parent"),
        ("budgets.csv", "account,share\na,-1", "line 2"),
        ("jobs.csv", JOBS_HEADER + "1,0,ana,nobody,1,10,0,", "line 2.*budgets.csv"),
        ("jobs.csv", JOBS_HEADER + "1,0,ana,a,1.5,10,0,", "line 2.*gpus"),
        ("jobs.csv", JOBS_HEADER + "1,-5,ana,a,1,10,0,", "line 2.*submitted"),
        ("jobs.csv", JOBS_HEADER + "1,0,ana,a,1,10,0,5", "below the duration"),
        ("jobs.csv", JOBS_HEADER + "1,0,,a,1,10,0,", "user is empty"),
        ("jobs.csv", JOBS_HEADER + "=1,0,ana,a,1,10,0,", "line 2.*'='"),
        ("jobs.csv", JOBS_HEADER + "1,0,ana,a,1,10,0,\n" * 2, "line 3.*already"),
        ("scenario.toml", "grace = 60", "no horizon"),
        ("scenario.toml", "horizon = 0", "horizon is 0"),
        ("scenario.toml", "horizon: 5", "not valid TOML"),
        ("scenario.toml", "horizon = 5\ngrase = 1", "Did you mean 'grace'"),
        ("scenario.toml", "horizon = 5\noverdraft = nan", "out of range"),
    ],
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(tmp_path, name, text, cause):
    with pytest.raises(Refused, match=f"{name}.*{cause}"):
        read_scenario(write_folder(tmp_path, {name: text}))


def test_files_as_windows_and_spreadsheets_save_them_give_the_same_scenario(tmp_path, folder):
    saved = {
        name: text.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig") for name, text in FILES.items()
    }
    assert contents(read_scenario(write_folder(tmp_path / "saved", saved))) == contents(read_scenario(folder))


def contents(scenario):
    paths = {key: each.path for key, each in scenario.tree.branches.items()}
    work = [
        (name, user, duration_s, paths[job.account], job.submitted, job.needs, job.time_limit_s)
        for job, name, user, duration_s, _ in scenario.work
    ]
    shares = {each.path: each.share for each in scenario.tree.branches.values()}
    return scenario.nodes, shares, work, scenario.horizon_s, scenario.rules, scenario.pass_interval_s


@pytest.mark.parametrize("shape", SHAPES)
def test_a_generated_scenario_follows_its_seed_and_survives_being_written(tmp_path, shape):
    first, again, other = (generate(seed=seed, shape=shape, gpus=36, days=3, load=2) for seed in (1, 1, 2))
    assert contents(first) == contents(again) != contents(other)
    assert sum(node.mgpu for node in first.nodes) == 36_000
    assert sum(each.job.needs.mgpu * each.duration_s for each in first.work) >= 2 * 36_000 * 3 * DAY
    changed = first.changed({"turn": "1h", "margin": "10%", "pass_interval": "9s"})
    write_scenario(changed, tmp_path)
    assert contents(read_scenario(tmp_path)) == contents(changed)
