"""The mounts that the site requires."""

from tests.cli.test_site import configure
from tests.support.local import rules_of


def test_required_mounts_and_ignores(here):
    configure(here, 'required-mounts = ["/proc", "/usr/share", "/no/such/place"]')

    assert sorted(each["title"] for each in here.check()["findings"] if each["severity"] == "error") == [
        "`/no/such/place` does not exist",
        "`/usr/share` is not mounted",
    ]
    assert set(rules_of(here.check("python", "-c", "print()"))) == {("missing-mount", "warning")}
    configure(here, 'required-mounts = ["/no/such/place"]\nignore = ["missing-mount", "of-a-later-release"]')
    assert here.check()["verdict"] == "pass"
