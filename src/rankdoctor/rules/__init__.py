"""The rules: one module each, filed by family.

A rule's id is its module's name with hyphens, and its docstring is its manual page. It has a `STAGE`, and a pure
function `judge(context)` that yields findings, passed and unchecked entries, and requests for more facts.

`EXPLAINS` may list the rules whose findings are fallout of its own. Those of the same launch are then left out, unless
they are more severe. `READS` says what it judges: "ranks" that were observed (the default), job "files", or "both".
A rule of `inspect` reads a "sample" of a running job, or what the "scheduler" knows, and is given that as its context.
"""
