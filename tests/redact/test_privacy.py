"""Credentials are masked wherever people put them, and names are replaced alike everywhere."""

import ast
from ipaddress import ip_address, ip_network

import pytest

from rankdoctor.model.report import Evidence, Finding, Report
from rankdoctor.probe.secrets import is_secret
from rankdoctor.redact.detect.arguments import is_harmless, is_ordinary
from rankdoctor.redact.masking import Masker, as_arguments
from rankdoctor.redact.names import Anonymizer
from rankdoctor.text.words import mask_credentials

TOKEN = "Zq81xPlanted7w"


@pytest.mark.parametrize(
    "text",
    [
        "export HF_TOKEN=@; python train.py",
        "WANDB_API_KEY='@' python train.py",
        'srun --export=ALL,DB_PASSWORD="@",A=1 python',
        "python train.py --hf-token @ --epochs 3",
        "python train.py --api_key \\\n  @",
        "python train.py model.auth_token=@",
        "mpiexec -genv AWS_SECRET_ACCESS_KEY @ ./a.out",
        "git clone https://alice:@\x40example.org/repo",
        "GET https://example.org/data?id=3&X-Amz-Signature=@&n=2",
        "Authorization: Bearer @",
        'config: {"api_key": "@", "lr": 3}',
        '{"token":"@"}',
        "Namespace(hub_token='@', seed=1)",
        "args: ['--token', '@']",
        'os.environ["HF_TOKEN"] = "@"',
        'login(token="@")',
        "wandb_api_key: @",
        "- name: HF_TOKEN\n  value: @",
        "ENV NGC_API_KEY @",
        "docker login -u me -p @ registry.example",
        "wandb login @",
        "curl -s -u me:@ https://example.org",
        "SLURM_JWT=@",
        "DB_PW=@",
        "overrides: logger.wandb.key=@ db.pwd=@",
        "solver --pw @",
        "solver --opts wandb.api_key @",
        "aws configure set aws_secret_access_key @",
        "machine example.org login al password @",
        "postgresql://u:b/@\x40db/x",
        "using hf_@AbCdEf now",
        "OPAQUE=@0123456789abcd",
        "-----BEGIN RSA PRIVATE KEY-----\n@AAAA\n-----END",
    ],
)
def test_a_credential_is_masked_by_what_marks_it(text):
    planted = text.replace("@@", "@\0").replace("@", TOKEN).replace("\0", "@")

    masked = Masker({}).rewrite(planted)

    assert TOKEN not in masked
    assert masked.startswith(text[:5]) and "__masked__" in masked


@pytest.mark.parametrize(
    "text",
    [
        "--tokenizer gpt2 --max-tokens 4096 --pad-token 0",
        "ssh -o PasswordAuthentication=no gpu02",
        "Permission denied (publickey,password).",
        "SyntaxError: unexpected token: newline",
        "KeyError: 'RANK'",
        "--tokenizer meta-llama/Llama-3-8B max_tokens=512 PWD=work",
        "no password given, and the key is absent",
        "docker://registry.example:5000/team/image:24.01@sha256:0f3a and docker://ubuntu:22.04@sha256:0f3a",
        "sorted(names, key=len)",
        'token=os.environ["HF_TOKEN"]',
        "HF_TOKEN=$HF_TOKEN HF_TOKEN_PATH=/home/alice/token",
        "https://$USER:$TOKEN@example.org and https://example.org:8443/a@b",
        "CUDA_VISIBLE_DEVICES=GPU-8f6e0a1b2c3d4e5f60718293a4b5c6d7",
        "/opt/hf_transfer/task-scheduler-for-long-running-jobs",
        "undefined symbol: _ZN3c104cuda9SetDeviceEi, version GLIBC_2.34",
    ],
)
def test_other_text_is_left_alone(text):
    assert Masker({}).rewrite(text) == text


@pytest.mark.parametrize("password", ["a/b", "a@b", "a:b", "ab/", "/ab"])
def test_the_password_in_a_url_is_masked_whole(password):
    assert Masker({}).rewrite(f"postgresql://u:{password}@db/x") == "postgresql://u:__masked__@db/x"


def test_a_short_number_is_masked_only_as_a_password():
    assert Masker({}).rewrite("--password 4711 --eos-token 4711") == "--password __masked__ --eos-token 4711"


def test_one_definition_says_which_names_are_secret():
    secret = "DB_PW GITHUB_PAT DB_PASS SLURM_JWT MYSQL_PWD PGPASSWORD wandb.key db.pwd --pw --hf-token apiKey dbPass"
    harmless = "PWD OLDPWD --tokenizer --tokeniser max_tokens NCCL_IB_PKEY PATH PROXY_BYPASS --keys --compass --spatial"

    assert [name for name in secret.split() if not is_secret(name)] == []
    assert [name for name in harmless.split() if is_secret(name)] == []


@pytest.mark.parametrize(
    ("values", "harmless", "ordinary"),
    [
        ("3 1e-4 0.9,0.95 -1 1000000 4G true nccl /data/set ./out conf/a.yaml /opt/py310torch2/bin", True, True),
        ("resnet50 meta-llama/Llama-3-8B gpu01:29500 hunter2 DistributedSampler nid001234 ^docker0,lo", False, True),
        ("Xk29fQ7b P@ssw0rd 4111111111111111 0f3a9c1e7b wJalrXUtnFEMI/K7MDENG /Xk29fQ7b/a summer24!", False, False),
    ],
)
def test_a_value_is_judged_by_its_shape(values, harmless, ordinary):
    judged = {value: (is_harmless(value), is_ordinary(value)) for value in values.split()}

    assert judged == dict.fromkeys(judged, (harmless, ordinary))


def test_a_known_credential_is_masked_where_nothing_marks_it():
    masker = Masker({"MY_SECRET": TOKEN, "PGPASSWORD": "python"})
    masker.learn(("python", "train.py", "--password", "correct horse 9"))

    assert masker.rewrite(f"python: 401 for {TOKEN}") == "python: 401 for __masked__"
    assert masker.rewrite(f"`login {TOKEN[:9]}...` was not run") == "`login __masked__...` was not run"
    assert masker.rewrite("denied: correct horse 9") == "denied: __masked__"


def test_an_unlisted_variable_is_withheld_only_from_what_is_shared():
    env, words = (
        {"PROJECT": "blue-harvest", "NCCL_ALGO": "Ring,Tree"},
        ("env", "PROJECT=blue-harvest", "NCCL_ALGO=Ring,Tree"),
    )

    assert Masker(env).rewrite(words) == words
    assert Masker(env, shared=True).rewrite(words) == ("env", "PROJECT=__masked__", "NCCL_ALGO=Ring,Tree")


def test_the_probe_is_given_valid_code_and_no_credential():
    code = f"f(token=t.value, key=lambda x: x, url='https://me:{TOKEN}@example.org')"

    words = as_arguments(["python", "-c", code, "--auth", TOKEN, f"s3://me:{TOKEN}@bucket"])

    assert TOKEN not in " ".join(words)
    assert "t.value" in ast.unparse(ast.parse(words[2]))


def test_a_launcher_is_given_only_the_credentials_that_a_later_one_logs_in_with():
    words = ["env", "HF_TOKEN=a1", "SLURM_JWT_SECRET=b2", "--export=ALL,API_KEY=c3,N=4", "-genv", "TOKEN", "d4"]

    assert mask_credentials(words, [], is_last=False) == [
        "env", "HF_TOKEN=__masked__", "SLURM_JWT_SECRET=b2", "--export=ALL,API_KEY=__masked__,N=4", "-genv", "TOKEN",
        "__masked__",
    ]  # fmt: skip


def test_a_launch_keeps_its_size_when_a_long_value_is_withheld():
    (setting,) = mask_credentials([f"BIG={TOKEN * 400}"], [], is_last=True)

    assert TOKEN not in setting and len(setting) == len(f"BIG={TOKEN * 400}")


def renamed(*texts, hosts=("gpu01", "gpu02"), user="alice", home="/lustre/people/alice"):
    anonymizer = Anonymizer(hosts, {"USER": user, "HOME": home})
    anonymizer.learn(list(texts))
    return [anonymizer.rewrite(text) for text in texts]


def test_names_are_replaced_alike_everywhere():
    assert renamed(
        "gpu02 and gpu01-ib, of gpu[01-03]",
        "gpu01.hpc.example.edu wrote gpu02.log",
        "/lustre/people/alice/env, /scratch/alice_runs and /home/bob/lib, without malice",
        "node7:123:456 [0] NCCL WARN ssh: connect to host node7 port 22",
    ) == [
        "host2 and host1-ib, of host[1-2,4]",
        "host1.site1.example wrote host2.log",
        "/home/user1/env, /scratch/user1_runs and /home/user2/lib, without malice",
        "host3:123:456 [0] NCCL WARN ssh: connect to host host3 port 22",
    ]


def test_addresses_keep_their_subnets_and_versions_stay():
    kept = "127.0.0.1 0.0.0.0 libcurand.so.10.3.5.147 nvidia-curand==10.3.5.147 cuDNN 9.1.0.70 at 12:30:45"
    real = ["10.4.7.21", "10.4.7.22", "10.4.9.21", "2620:10d:c0a8::5"]

    *new, same, again = renamed(*real, kept, "to 10.4.7.21<4000>")

    assert not set(new) & set(real) and len(set(new)) == 4
    subnet = ip_network(f"{new[0]}/24", strict=False)
    assert [ip_address(each) in subnet for each in new[:3]] == [True, True, False]
    assert (same, again) == (kept, f"to {new[0]}<4000>")


def test_a_name_that_is_also_one_of_rankdoctors_words_spoils_no_field():
    finding = Finding(
        rule="network-down", category="network", severity="error", confidence="likely", subject=None, title="t",
        hosts=("network",), evidence=(Evidence("on network"),),
    )  # fmt: skip
    report = Report(verdict="fail", findings=[finding], hosts=("network",))

    (new,) = Anonymizer(report.hosts, {}).rewrite(report).findings

    assert (new.rule, new.category, new.hosts, new.evidence[0].text) == (
        "network-down",
        "network",
        ("host1",),
        "on host1",
    )
