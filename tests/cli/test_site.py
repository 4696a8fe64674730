"""The site's settings file, and the administrators' page."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support import require
from tests.support.local import rules_of

PAGE = (Path(__file__).parents[2] / "docs/install.md").read_text()
MAIN = "int step(void); int main(void) { return step(); }"


def example(start):
    return re.search(rf"```\w+\n({re.escape(start)}.*?)```", PAGE, re.S)[1]


def configure(here, text):
    here.env["RANKDOCTOR_SITE"] = str(here.write("../site.toml", text))


def test_software_directories_are_searched(here, tmp_path_factory):
    hidden = tmp_path_factory.mktemp("site") / "a/b/step/1.0"
    here.library(hidden / "lib/libstep.so", "int step(void) { return 0; }")
    here.compile("app", MAIN, f"-L{hidden}/lib", "-lstep")
    assert rules_of(here.check("./app")) == [("absent-library", "error")]

    configure(here, f'software-directories = ["{hidden.parents[1]}/*/*"]')

    (finding,) = here.check("./app")["findings"]
    assert (finding["rule"], finding["fixes"][0]["proof"]) == ("unreachable-library", "proven")


def test_a_site_s_wrapper_is_run(here):
    here.library("hidden/libstep.so", "int step(void) { return 0; }")
    here.compile("app", MAIN, "-Lhidden", "-lstep")
    body = 'setenv("LD_LIBRARY_PATH", v[2], 1); execvp(v[3], v + 3);'
    here.compile("bin/gpu-bind", f"int setenv(), execvp(); int main(int n, char **v) {{ {body} }}")
    assert here.check("gpu-bind", "--policy", "hidden", "./app")["verdict"] == "incomplete"

    configure(here, "[wrappers" + example("helpdesk").partition("[wrappers")[2])

    assert here.check("gpu-bind", "--policy", f"{here.path}/hidden", "./app")["verdict"] == "pass"
    assert here.check("gpu-bind", "--policy", "/nowhere", "./app")["findings"][0]["subject"] == "libstep.so"
    assert here.check("gpu-bind", "--other", "hidden", "./app")["verdict"] == "incomplete"


def test_signatures_and_the_helpdesk_line(here):
    here.write(
        "signatures/site.toml",
        "[[signature]]\nid = 'site-quota'\nrole = 'cause'\ntitle = 'the project is over quota'\n"
        "patterns = ['LFSQ: over the limit']\nsource = 'the site'\nexamples = ['LFSQ: over the limit']\n",
    )
    here.write("job.log", "LFSQ: over the limit\n")
    configure(here, f'signature-directories = ["{here.path}/signatures"]\nhelpdesk = "Write to <help@example.org>"')

    report = json.loads(here.rankdoctor("explain", "--format", "json", "job.log").stdout)

    assert (report["findings"][0]["rule"], report["helpdesk"]) == ("site-quota", "Write to <help@example.org>")
    assert here.rankdoctor("explain", "job.log").stdout.endswith("Write to <help@example.org>\n")
    assert "&lt;help@example.org&gt;" in here.rankdoctor("explain", "--format", "html", "job.log").stdout
    assert "example.org" not in here.rankdoctor("explain", "--anonymize", "job.log").stdout
    assert "example.org" not in here.rankdoctor("check", "--", "true").stdout


@pytest.mark.parametrize("text", ["helpdesk = ", "requierd-mounts = []", 'required-mounts = ["scratch"]'])
def test_broken_settings_stop_a_check_but_no_job(here, text):
    configure(here, text)

    checked, ran = here.rankdoctor("check", "--", "true"), here.rankdoctor("run", "--", "echo", "ran")

    assert (checked.returncode, ran.returncode, ran.stdout) == (2, 0, "ran\n")
    assert "site.toml" in checked.stderr
    assert "site.toml" in ran.stderr


def test_the_page_s_module_file_and_health_check_on_real_slurm(slurm_cluster):
    require.programs("modulecmd")
    slurm_cluster.as_root(f"mkdir -p /opt/sw/path /opt/sw/bin; ln -s {sys.prefix}/bin/rankdoctor /opt/sw/bin/")
    slurm_cluster.as_root("ln -s ../bin/rankdoctor /opt/sw/path/")
    slurm_cluster.write("modules/rankdoctor", example("#%Module").replace("/sw/rankdoctor", "/opt/sw"))
    slurm_cluster.write("health", example("#!/bin/sh").replace("/sw/rankdoctor", "/opt/sw"), mode=0o755)
    slurm_cluster.write("/etc/rankdoctor.toml", 'required-mounts = ["/var/project"]\n')
    slurm_cluster.as_root("mkdir /var/project && mount -t tmpfs none /var/project", ["gpu01"])

    loaded = ". /etc/profile.d/modules.sh; module use modules; module load rankdoctor; command -v rankdoctor"
    assert slurm_cluster.must(loaded) == "/opt/sw/path/rankdoctor\n"
    slurm_cluster.as_root("/shared/health")

    drained = slurm_cluster.must(["sinfo", "--list-reasons", "--noheader", "--format=%N %100E"])
    assert drained.strip() == "gpu02 error[missing-mount]: `/var/project` does not exist"
