"""Installs several builds of one library, and states what a report may say of them."""

KERNEL = "int kernel(void) {{ return {}; }}"
MAIN = "int kernel(void); int main(void) { return kernel(); }"


def install(here, tree, status=0, *flags):
    """Install a build of libkernel with which the program exits with `status`, and return its directory."""
    here.library(f"{tree}/lib/libkernel.so.1", KERNEL.format(status), *flags)
    return f"{here.path}/{tree}/lib"


def link_app(here, directory):
    here.compile("bin/app", MAIN, f"{directory}/libkernel.so.1", "-Wl,--allow-shlib-undefined")


def assert_proven(here, report, directory, **env):
    """The proven fix names this directory, and the job really works with it."""
    fix = report["findings"][0]["fixes"][0]
    assert (fix["proof"], fix["command"]) == ("proven", report["command"]), report
    assert directory in " ".join(fix["command"]), report
    ran = here.run(*fix["command"], **env)
    assert ran.returncode == 0, ran
    return ran


def assert_listed(report, *directories):
    finding = report["findings"][0]
    assert report["command"] is None and not any(fix["command"] for fix in finding["fixes"]), report
    assert [each for each in directories if each not in str(finding["evidence"])] == [], report
