"""The rules: one module each, filed by family. docs/contributing.md has a worked example.

A rule's id is its module's name with hyphens, and its docstring is its manual page. The module defines:

    judge     A pure function of the context. It yields findings, passed and unchecked entries, and requests for facts.
    STAGE     When a job would run into the fault. Equally severe findings are reported in this order.
    READS     What the rule judges:
                "ranks"      the ranks that were probed, on live hosts or in an image (the default);
                "files"      job files, in `lint` and in the scripts that `check` meets;
                "both"       either of these, where `context.model` is set only for a job file;
                "sample"     a sample of a running job, which `inspect` passes as the context;
                "scheduler"  what the scheduler knows of a job, which `inspect` passes as the context;
                "request"    whether a job can start: what "scheduler" reads in `inspect`, and "ranks" in `check`;
                "all"        what "both" reads, and a "sample" too.
    EXPLAINS  Optional: the ids of rules whose findings follow from this one's. Such findings are left out for the same
              launch, unless they are more severe.
"""
