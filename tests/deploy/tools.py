"""helm and kubectl, run on deploy/."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.support.apiserver import find_program
from tests.support.needs import skip_or_fail

REPO = Path(__file__).parents[2]
DEPLOY = REPO / "deploy"
NAMESPACE = "koordinator-system"


def program(name):
    return find_program(name) or skip_or_fail(f"{name} not found; tests/e2e/lab/setup.sh installs it")


def environment(kubeconfig=os.devnull):
    """With both tools on PATH, and no way to the user's cluster."""
    folders = [str(Path(program(name)).parent) for name in ("helm", "kubectl")]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    return inherited | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]]), "KUBECONFIG": str(kubeconfig)}


def attempt(*command, stdin="", kubeconfig=os.devnull):
    return subprocess.run(
        command, input=stdin, env=environment(kubeconfig), text=True, capture_output=True, timeout=120
    )


def _objects(done):
    assert done.returncode == 0, done.stderr
    documents = yaml.load_all(done.stdout, yaml.CSafeLoader)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in documents if obj}


def helm_template(values, namespace=NAMESPACE):
    flags = ["--namespace", namespace, "--include-crds", "--no-hooks", "--values", "-"]
    return attempt("helm", "template", "koordlet", DEPLOY / "chart", *flags, stdin=json.dumps(values))


def chart(namespace=NAMESPACE, **values):
    """{(kind, name): object}"""
    return _objects(helm_template(values, namespace))


def kustomize(folder):
    return _objects(attempt("kubectl", "kustomize", folder))


def grants(objects):
    """Every (group, resource, verb) of the agent's roles."""
    return {
        (group, resource, verb)
        for kind in ("ClusterRole", "Role")
        for rule in objects[kind, "koordlet"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
