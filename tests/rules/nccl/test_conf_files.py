"""Lines of an NCCL configuration file that have no effect, on this machine alone."""

from tests.rules.nccl.support import STARTS_NCCL, libnccl


def test_a_shell_line_and_a_repeated_setting(here):
    library = libnccl("2.27.3")
    here.compile("job", STARTS_NCCL, library, f"-Wl,-rpath,{library.parent}")
    conf = here.write("site.conf", "export NCCL_ALGO=Ring\nNCCL_PROTO=LL\nNCCL_PROTO=Simple\n")

    report = here.check("./job", NCCL_CONF_FILE=str(conf))

    assert [(each["rule"], each["subject"]) for each in report.problems] == [
        ("ignored-nccl-conf", "NCCL_ALGO"),
        ("ignored-nccl-conf", "NCCL_PROTO"),
    ]
    conf.write_text("NCCL_ALGO=Ring\nNCCL_PROTO=LL\n")
    assert here.check("./job", NCCL_CONF_FILE=str(conf)).problems == []
