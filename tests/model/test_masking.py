import shlex
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufl.model.masking import mask_command, mask_source

SECRET = "Zq8x7Lw2mK"
BODY = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"

# In each command, § stands for the secret, and must become *** with nothing else changed.
MASKED = r"""
--hf-token § --lr 3
--password=§ train.py
env API_KEY=§ ./app
env HF_TOKEN=§ AWS_SECRET_ACCESS_KEY=§ PGPASSWORD=§ SSHPASS=§ MYSQL_PWD=§ DB_PASS=§ ./app
env API_KEY_PROD=§ SECRET_KEY_BASE=§ ACME_KEY=§ HUGGING_FACE_HUB_TOKEN=§ TOKEN2=§ ./app
wandb.api_key=§ +logger.wandb.key=§ ++db.password=§ lr=3
--apiKey § --accessToken=§ --client_secret § --APIKey § --apikey § -token § --authtoken §
--token § --key § --auth § --acme-token § --acme-key § --credentials § --passphrase §
--passcode §
--use_auth_token §
WANDB.API_KEY § SOLVER.LR 3
-Dhttp.proxyPassword=§ --conf spark.hadoop.fs.s3a.secret.key=§
--env=HF_TOKEN=§ --export=ALL,WANDB_API_KEY=§
--db postgres://ada:§@db:5432/runs redis://:§@cache
--proxy ada:§@proxy:3128
git+https://§@example.com/a/b.git
https://example.com/a?x=1&token=§&y=2 https://example.com/?sv=1&sig=§&X-Amz-Signature=§
https://hooks.slack.com/services/§
-H 'Authorization: Bearer §' -H 'authorization: Basic §' -H 'X-Api-Key: §' -H 'Cookie: §'
--header Authorization: Bearer § --next
--header=Authorization:§
curl -u ada:§ example.com
sshpass -p § ssh host
docker login -u ada -p § example.com
bash -c 'HF_TOKEN=§ python train.py --password § --lr 3; export API_KEY="§" && ./app'
bash -lc "./app --api-key '§' --token=§|tee log"
bash -c 'curl -H "Authorization: Bearer §" -H "X-Api-Key: §" example.com && ./app'
sh -c 'ssh host "./app --token §" && ./next'
--config '{"lr": 3, "api_key": "§", "auth": {"user": "ada", "password":"§"}, "n": 1}'
--config "{'hfToken': '§', 'max_tokens': 512}" --set '{password: §, lr: 3}'
bash -c './app --config "{\"api_key\": \"§\", \"lr\": 3}"'
python -c 'import os; os.environ["HF_TOKEN"] = "§"; login(token="§"); run(["--token", "§"])'
"""

LEFT_ALONE = r"""
--max-tokens 512 --max_new_tokens=128000 --tokenizer gpt2 --pad-token-id 0 --eos-token '</s>'
--num-tokens 1000000 --tokens-per-batch 65536 --token-dropout 0.1 --max-token 100000
--pad_token '[PAD]' --bos_token_id=128000 tokenizer.pad_token=eos --instance_token '<cat-toy>'
env TOKENIZERS_PARALLELISM=false HF_HUB_ENABLE_HF_TRANSFER=1 PWD=/home/ada ./app
--key-dim 64 --num-key-value-heads 8 --sort-key loss2 --target-key answer --keys a1,b2
--password-file /run/pw --token-path ./t --api-key-env OPENAI_KEY --password-stdin x1
--use-auth-token --lr 3 --hf-token -v --password --epochs=3 --use_auth_token True
--no-auth train.py --use-auth-token data.json
--author ada --bypass cache1 --monkey patch1 --passes 3 --pass all --patience 100000 --sigma 1e-3
python get_token.py data1 ./make_secret out1 tokenize.py a1 token b1
--url http://localhost:8000/v1/a@b ssh://git@example.com/a s3://bucket/key?versionId=3
docker run -u 1000:1000 image:tag@sha256:0123 python -u train.py
--model sk-learn-baseline-with-a-long-name --dir hf_transfer_of_large_checkpoints
--config '{"max_tokens": 512, "eos_token": "</s>", "key": 3, "token": null}'
bash -c 'python train.py --use-auth-token --max-tokens 512 && echo password reset'
--password= --token
"""


@pytest.mark.parametrize("line", MASKED.strip().splitlines())
def test_a_secret_is_masked_and_nothing_else_is(line):
    masked = shlex.split(line.replace("§", "***"))
    assert mask_command(shlex.split(line.replace("§", SECRET))) == masked
    assert mask_command(masked) == masked


@pytest.mark.parametrize("line", LEFT_ALONE.strip().splitlines())
def test_what_only_sounds_like_a_secret_stays(line):
    assert mask_command(shlex.split(line)) == shlex.split(line)


@pytest.mark.parametrize(
    "token",
    [
        *(f"{prefix}{BODY}" for prefix in ("hf_", "ghp_", "github_pat_1_", "glpat-", "nvapi-")),
        *(
            f"{prefix}{BODY}"
            for prefix in ("sk-", "sk-proj-a_", "sk-ant-api03-", "xoxb-1-", "AIza")
        ),
        "AKIA" + "0123456789ABCDEF",
        f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    ],
)
def test_a_token_with_a_known_prefix_needs_no_name(token):
    assert mask_command(["app", token, f"--x=a,{token},b"]) == ["app", "***", "--x=a,***,b"]


@pytest.mark.parametrize(
    "password",
    [
        "two words",
        "it's",
        'a"b',
        "a&b;c|d",
        "-Xq9",
        "a=b,c",
        "1234",
        "swordfish",
        "é\udcff",
        "a\\b",
    ],
)
def test_no_part_of_an_odd_password_is_left(password):
    command = ["--password", password, f"--password={password}", f"db.password={password}", "-v"]
    assert mask_command(command) == ["--password", "***", "--password=***", "db.password=***", "-v"]
    script = mask_command(["bash", "-c", shlex.join(["app", "--password", password, "-v"])])[2]
    assert shlex.split(script) == ["app", "--password", "***", "-v"]


@pytest.mark.parametrize("password", ["p@ss", "a/b+c", "a:b", "a%40b", "a#b?c", "x" * 2000])
def test_a_password_in_a_url_need_not_be_escaped(password):
    assert mask_command([f"s3://ada:{password}@host/a"]) == ["s3://ada:***@host/a"]


PIECES = [
    *["a", "-", "_", " ", '"', "'", "\\", "=", ":", "://", "://a:", "@", "[", "a.", "\n"],
    *["token=", "pad_token=", "--token ", "--key=1 ", 'key:"', "key='a'", "x_key=[", "x_key=a,"],
    *["eyJ", "-eyJaaaaaaaaa", "sk-", "login ", "-u ", "Bearer ", "https://", "cookie:", "a:b"],
    *["PRIVATE KEY-----", "token\\", "token ", "token:{", "token=''", "--token --"],
    *["--a=", "--a ", "export ", "getenv('a',", "getenv('a','"],
]


@pytest.mark.parametrize("mask", [lambda text: mask_command(["sh", "-c", text]), mask_source])
def test_time_grows_in_proportion_to_the_text(mask):
    for piece in PIECES:
        for start in ("", "token"):
            began = time.process_time()
            mask(start + piece * (100_000 // len(piece)))
            # This takes a tenth of a second at most, and quadratic work would take many seconds.
            assert time.process_time() - began < 1, piece


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*PIECES, SECRET]), max_size=6).map("".join), max_size=5))
def test_masking_keeps_the_number_of_arguments_and_of_lines(command):
    assert len(mask_command(command)) == len(command)
    assert mask_source("\n".join(command)).count("\n") == "\n".join(command).count("\n")


def test_source_loses_the_secrets_that_it_spells_out_and_keeps_its_code():
    source = """
        API_KEY = "§"; password: str = '§'
        os.environ["HF_TOKEN"] = "§"
        connect("postgres://ada:§@db", {"secret": "§"})
        os.system("app --password=§ --api-key § --lr=3; export DB_PASSWORD='§'")
        run(["app", "--hf-token", "§"]); os.environ.setdefault("OPENAI_API_KEY", "§")
        # python train.py --wandb-key §
        run(f"app --password={password} --api-key $KEY"); add("--password", "-p", help="x")
        fail("--password is missing"); add("--api-key", "--key"); os.getenv("API_KEY", "")
        token = tl.load(tokens + at); api_key = os.environ["API_KEY"]
        @triton.autotune(configs, key="n_elements")
        if password == "": secret = keys[token]
    """
    assert mask_source(source.replace("§", SECRET)) == source.replace("§", "***")
    source = """
        wandb.login(key="§"); login(token=f'§'); connect(password=b"§")
        os.environ.setdefault("WANDB_API_KEY", "§"); os.getenv("TOKEN") or "§"
        parser.add_argument("--api-key", type=str, default="§")
        load(key="model.layers.0.self_attn.q_proj.weight"); ("password", "confirmation_of_it")
    """
    assert mask_source(source.replace("§", BODY)) == source.replace("§", "***")
    assert mask_source(f"login('hf_{BODY}')") == "login('***')"
    key = "-----BEGIN PRIVATE KEY-----\n{0}\n{0}\n-----END PRIVATE KEY-----\n"
    assert mask_source(key.format(BODY)) == key.format("***")
