import json
import re
import shutil
import subprocess

import jsonschema
import kubernetes_validate
import pytest
import yaml

from harness.services import ROOT
from reelcap import cli
from reelcap.cli.commands.watch import WatchCommandSettings
from reelcap.settings.services import WorkerSettings
from scripts.generate import SCHEMAS, generated
from tests.conftest import lacking


def test_generated_files_have_not_drifted():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `make generate`"


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_example_fits_its_schema_and_its_message(name):
    example = (ROOT / "schemas" / "examples" / f"{name}.json").read_text()
    jsonschema.validate(
        json.loads(example), json.loads((ROOT / f"schemas/{name}.json").read_text())
    )
    assert SCHEMAS[name].model_validate_json(example).clip_id == "cat"


def test_the_compose_file_is_valid():
    if not shutil.which("docker-compose"):
        lacking("docker-compose is not installed")
    profiles = ["--profile", "gpu", "--profile", "watch"]
    subprocess.run(["docker-compose", *profiles, "config", "-q"], cwd=ROOT, check=True)


def test_the_commands_and_settings_in_the_compose_file_are_understood(monkeypatch):
    ours = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("triton", "triton-gpu", "worker", "watch"):
        command = ours[name]["command"]
        assert cli._parser(command[0]).parse_args(command).command == command[0]
        stage = f" AS {ours[name]['build']['target']}\n"
        assert stage in (ROOT / "Dockerfile").read_text()
    known = {f"REELCAP_{name.upper()}" for name in WatchCommandSettings.model_fields}
    assert {*ours["watch"]["environment"]} < known
    spool = ours["watch"]["command"][-1]
    assert f"spool:{spool}:ro" in ours["worker"]["volumes"]
    variables = ours["worker"]["environment"]
    assert spool in variables["REELCAP_MEDIA_ROOTS"].split(",")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert {f"REELCAP_{name.upper()}" for name in WorkerSettings().model_fields_set} == {*variables}


def test_the_kubernetes_manifests_are_valid_and_fit_the_commands(monkeypatch):
    def load(name):
        return list(yaml.safe_load_all((ROOT / "deploy/kubernetes" / name).read_text()))

    (settings,) = load("kustomization.yaml")[0]["configMapGenerator"]
    variables = dict(literal.split("=", 1) for literal in settings["literals"])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert {f"REELCAP_{name.upper()}" for name in WorkerSettings().model_fields_set} == {*variables}
    (scaler,) = load("autoscaler.yaml")[0]["spec"]["triggers"]
    charted = (ROOT / "deploy/dashboard.json").read_text()  # Another test tries its queries.
    scaled_on = re.findall(r"reelcap_\w+", scaler["metadata"]["query"])
    assert [name for name in scaled_on if name in charted] == scaled_on != []

    worker, triton, service = load("worker.yaml") + load("triton.yaml")
    for manifest in (worker, triton, service):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    for pod in (each["spec"]["template"]["spec"] for each in (triton, worker)):
        command = pod["containers"][0]["args"]
        parsed = cli._parser(command[0]).parse_args(command)
    assert float(parsed.drain_seconds) + 5 < pod["terminationGracePeriodSeconds"]
    (downloads,) = pod["volumes"]
    size = downloads["ephemeral"]["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"]
    assert int(size.removesuffix("Gi")) * 2**30 > 2 * WorkerSettings().download_budget_bytes
    serving = triton["spec"]["template"]["spec"]
    assert "--device=cuda" in serving["containers"][0]["args"]
    assert all(volume["emptyDir"]["sizeLimit"] for volume in serving["volumes"])
