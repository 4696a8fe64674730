"""The Slurm client: read-only questions to the controller and to accounting, answered as typed facts.

`lookup.find_job` gathers what is known about a job, and `logs.find_logs` finds its output. The other modules each
ask one kind of question through a `commands.Slurm`, and can be used alone.
"""
