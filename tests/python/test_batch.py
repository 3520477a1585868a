"""`tokenmill batch`: OpenAI's batch files, bad lines, and resuming."""

import base64
import json
import os
import pty
import shutil
import stat
import subprocess
from contextlib import contextmanager, suppress

import pytest
from openai.types.chat import ChatCompletion

from conftest import ROOT
from pooling_models import EMBEDDINGS, LONG, MINILM, QUERY, RERANK, TEXTS, edit_json, hub_folder
from recordings import WHISPER, YOUNG_MAN
from serving import CHAT, COMPLETIONS, ENDLESS, PATIENCE, serve, tiny_model, user, wait_until

DUMMY = ["--load-format", "dummy", "--threads", "1"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, smollm):
    return tiny_model(tmp_path_factory.mktemp("tiny"), smollm, max_position_embeddings=1 << 18)


def line(name, url=COMPLETIONS, **body):
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body})


def unseeded(count, max_tokens=4):
    return [line(f"r{i}", prompt=f"{i * 7 % 11} is", max_tokens=max_tokens) for i in range(count)]


def answers(results):
    return [(each["custom_id"], each["response"]["body"]["choices"]) for each in results]


class Job:
    def __init__(self, program, model, folder):
        self.start = [program, "batch"]
        self.model = model
        self.input = folder / "in.jsonl"
        self.output = folder / "out.jsonl"
        self.journal = folder / "out.jsonl.journal"

    def command(self, *flags):
        dummy = [] if "--quantization" in flags else DUMMY
        return [*self.start, self.model, "-i", self.input, "-o", self.output, *dummy, *flags]

    def write(self, lines):
        self.input.write_text("".join(f"{each}\n" for each in lines))

    def call(self, *flags, status=0, **options):
        """The log."""
        done = subprocess.run(
            self.command(*flags), capture_output=True, timeout=PATIENCE, **options
        )
        assert (done.returncode, done.stdout) == (status, b""), done.stderr
        return done.stderr.decode()

    def refusal(self, *flags, status=2, **options):
        """The log of a run that must leave every file as it was."""

        def files():
            return {p: p.read_bytes() for p in self.output.parent.iterdir() if p.is_file()}

        before = files()
        log = self.call(*flags, status=status, **options)
        assert files() == before
        return log

    def run(self, lines=None, *flags, journal_stays=False, **options):
        if lines is not None:
            self.write(lines)
        self.log = self.call(*flags, **options)
        assert self.journal.exists() == journal_stays
        return [json.loads(each) for each in self.output.read_bytes().splitlines()]

    def recorded(self):
        return self.journal.read_bytes().count(b"\n") - 1 if self.journal.exists() else 0

    @contextmanager
    def running(self, records, *flags):
        """A run that has this many answers, and is then killed."""
        with subprocess.Popen(self.command(*flags), stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: self.recorded() >= records or process.poll() is not None)
                assert process.poll() is None
                yield
            finally:
                process.kill()

    def interrupt(self, lines, *flags):
        """Leaves a journal that answers `lines`."""
        self.write([*lines, line("endless", **ENDLESS)])
        with self.running(len(lines), *flags):
            pass
        self.write(lines)


@pytest.fixture
def job(tokenmill, tiny, tmp_path):
    return Job(tokenmill, tiny, tmp_path)


def test_answers_are_the_servers_and_in_order(job, tokenmill, smollm):
    flags = ["--quantization", "int8", "--threads", "1"]
    requests = [
        (CHAT, {"messages": user("What is the capital of France?"), "temperature": 0}),
        (COMPLETIONS, {"prompt": ["1, 2,", "A"], "seed": 5, "n": 2, "logprobs": 1}),
        (CHAT, {"messages": user("Count to five."), "seed": 1, "stop": ["3"]}),
    ]
    job.model = smollm
    lines = [
        line(f"r{i}", url, model="gpt-4o-mini", max_tokens=10, stream=True, **body)
        for i, (url, body) in enumerate(requests)
    ]
    results = job.run(lines, *flags)
    with serve(tokenmill, smollm, *flags) as server:
        replies = [server.post(url, max_tokens=10, **body) for url, body in requests]
    assert answers(results) == [(f"r{i}", reply["choices"]) for i, reply in enumerate(replies)]
    assert len({each["id"] for each in results}) == 3
    assert {(each["error"], each["response"]["status_code"]) for each in results} == {(None, 200)}
    first = ChatCompletion.model_validate(results[0]["response"]["body"])
    assert "Paris" in first.choices[0].message.content
    assert first.model == str(smollm)


def test_a_bad_line_gets_its_own_error(job):
    good = json.loads(line("x", prompt="a", max_tokens=1))
    cases = [
        ('{"custom_id": "cut", "bo', None, "invalid_json_line"),
        ("[1]", None, "invalid_json_line"),
        ("[" * 100_000, None, "invalid_json_line"),
        (line("huge", prompt="a" * (40 << 20)), None, "line_too_long"),
        (json.dumps(good | {"custom_id": None}), None, "invalid_request"),
        (json.dumps(good | {"method": "GET"}), "x", "invalid_request"),
        (json.dumps(good | {"url": "/v1/moderations"}), "x", "invalid_url"),
        (json.dumps(good | {"body": "text"}), "x", "invalid_request"),
        (json.dumps(good), "x", None),
        (json.dumps(good), "x", "duplicate_custom_id"),
        (line("hot", prompt="a", temperature="hot"), "hot", "invalid_request_error"),
        (line("long", prompt=[1] * 300_000), "long", "context_length_exceeded"),
        (line(7, prompt="a", max_tokens=1), 7, None),
        (line('a\n"é', prompt="a", max_tokens=1), 'a\n"é', None),
    ]
    results = job.run([text for text, _, _ in cases])
    assert [(each["custom_id"], (each["error"] or {}).get("code")) for each in results] == [
        (name, code) for _, name, code in cases
    ]
    assert all(each["error"]["line"] == at for at, each in enumerate(results, 1) if each["error"])
    assert results[10]["response"]["status_code"] == 400
    assert results[10]["response"]["body"]["error"]["param"] == "temperature"
    assert "3 succeeded, 11 failed" in job.log


def test_a_bom_crlf_blank_lines_and_a_pipe_change_nothing(job):
    lines = unseeded(3)
    expected = answers(job.run(lines))
    text = ("\ufeff" + "\r\n \t\r\n\r\n".join(lines)).encode()
    job.input.write_bytes(text)
    assert answers(job.run()) == expected
    assert answers(job.run(None, "-i", "-", input=text)) == expected


def test_unseeded_requests_follow_their_ids_and_the_jobs_seed(job):
    lines = [line(name, prompt="a", max_tokens=8) for name in "ab"]
    first = answers(job.run(lines))
    assert first[0][1] != first[1][1]
    assert answers(job.run(lines[::-1])) == first[::-1]
    assert answers(job.run(lines, "--seed", "1")) != first


def test_a_line_for_another_model_is_not_answered(job):
    def naming(*names):
        return [line(i, model=name, prompt="a", max_tokens=1) for i, name in enumerate(names)]

    for names in (["Qwen/Qwen3-8B"], [job.model.name, "other"], ["gpt-oss-20b"], [7]):
        job.write(naming(*names))
        assert f"line {len(names)} is for the model '{names[-1]}', not" in job.refusal()
    for names in (["gpt-4o", "gpt-4o-mini"], ["gpt-4o", job.model.name]):
        job.write(naming(*names))
        assert "but line 1 for 'gpt-4o'" in job.refusal()
    for names in ([str(job.model), job.model.name, None], ["gpt-4o", None, "gpt-4o"]):
        results = job.run(naming(*names))
        assert [each["response"]["body"]["model"] for each in results] == [str(job.model)] * 3
    assert "answers the requests for gpt-4o" in job.log


def test_served_names_choose_the_lines_that_are_answered(job):
    lines = [line(name, model=name, prompt="a", max_tokens=1) for name in ("ours", "other")]
    ours, other = job.run(lines, "--served-model-name", "ours")
    assert ours["response"]["body"]["model"] == "ours"
    assert other["error"]["code"] == "model_not_found"


def test_killed_runs_resume_to_the_same_answers(job):
    lines = unseeded(60, max_tokens=12)
    expected = answers(job.run(lines))
    last_job = job.output.read_bytes()
    # One at a time, and the endless request sorts last: no run can end before it is killed.
    job.write([*lines, line("endless", **ENDLESS)])
    for records in (5, 20, 35):
        with job.running(records, "--max-num-seqs", "1"):
            pass
        job.journal.write_bytes(job.journal.read_bytes()[:-9])
    assert job.output.read_bytes() == last_job
    kept = job.recorded()
    assert answers(job.run(lines)) == expected
    assert f"resuming: {kept} of 60" in job.log
    assert sorted(path.name for path in job.output.parent.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_only_changed_lines_are_answered_again(job):
    lines = unseeded(4)
    changed = [
        lines[3],
        line("r1", prompt="Other", max_tokens=4),
        line("new", prompt="b"),
        lines[0],
    ]
    expected = answers(job.run(changed))
    job.output.unlink()
    job.interrupt(lines)
    assert answers(job.run(changed, journal_stays=True)) == expected
    assert "resuming: 2 of 4" in job.log


def test_an_empty_or_wrong_input_costs_a_killed_job_nothing(job):
    lines = unseeded(3)
    job.interrupt(lines)
    for text in ("", "custom_id,prompt", line("other", prompt="a")):
        assert "holds 3 answers" in job.refusal("-i", "-", input=text.encode())
    assert len(job.run(lines[:1], journal_stays=True)) == 1
    assert "holds 2 answers" in job.log
    assert len(job.run(lines)) == 3
    assert "resuming: 3 of 3" in job.log


def test_a_restart_discards_nothing_until_it_has_an_answer(job):
    job.interrupt(unseeded(2))
    before = job.journal.read_bytes()
    bad = line("bad", prompt="!", temperature="hot")
    job.call("--restart", "-i", "-", input=b"")
    job.call("--restart", "--max-model-len", "1M", status=2)
    job.call("--restart", "-i", "-", input=bad.encode(), status=1)
    assert job.journal.read_bytes() == before
    results = job.run([bad, *unseeded(1)], "--restart")
    assert [each["response"]["status_code"] for each in results] == [400, 200]


def test_finished_answers_give_way_only_to_answers(job):
    lines = unseeded(3)
    job.run(lines)
    for other in ([], lines[:2], ["custom_id,prompt"], [line("other", prompt="a")]):
        assert "does not replace" in job.refusal("-i", "-", input="\n".join(other).encode())
    assert "does not replace" in job.refusal("--restart", "-i", "-", input=b"")
    assert '(3, the first to "r0")' in job.refusal("--max-model-len", "2")

    # The second shows only after the work, which is kept.
    before = job.output.read_bytes()
    job.write([*lines[:2], line("r2", prompt="a", temperature="hot")])
    assert '(1, the first to "r2")' in job.call(status=2)
    job.write([*lines[:2], *["{}"] * 50_000])
    assert '(1, the first to "r2")' in job.call(status=2)
    assert job.output.read_bytes() == before
    assert len(job.run([*lines, line("more", prompt="a")])) == 4
    assert "resuming: 2 of 4" in job.log


def test_other_requests_with_the_same_ids_replace_no_finished_answer(job):
    lines = unseeded(3)
    job.run(lines, "--seed", "1")
    job.write([lines[0], line("r1", prompt="Other"), line("r2", prompt="Other")])
    for flags in (["--seed", "1"], ["--restart"]):
        log = job.refusal(*flags)
        assert 'under the same custom_id (2, the first to "r1")' in log
    assert len(job.run(lines, "--seed", "2")) == 3

    # As the release wrote them.
    results = [
        each | {"id": f"batch_req_{each['response']['request_id']}"}
        for each in job.run(lines, "--seed", "3")
    ]
    job.output.write_text("".join(f"{json.dumps(each)}\n" for each in results))
    assert len(job.run(lines, "--seed", "3")) == 3


def test_a_line_that_failed_may_be_corrected(job):
    job.run([*unseeded(1), line("r1", prompt="a", temperature="hot")])
    assert [each["error"] for each in job.run(unseeded(2))] == [None, None]


def test_requests_and_other_files_are_never_replaced(job):
    job.run(unseeded(2))
    assert "swapped" in job.refusal("-i", job.output, "-o", job.input)
    with job.input.open() as requests:
        assert "swapped" in job.refusal("-i", "-", "-o", job.input, stdin=requests)
    for name, link in [("soft", os.symlink), ("hard", os.link)]:
        link(job.input, job.input.with_name(name))
        assert "would replace the input" in job.refusal("-o", job.input.with_name(name))
    for text in (job.output.read_text() + "My notes", '{"a": 1}', "\0"):
        job.output.write_text(text)
        assert "something other than results" in job.refusal("--restart")


def test_an_output_that_is_a_stream_is_refused(job):
    job.write(unseeded(1))
    os.mkfifo(job.output)
    for output in (job.output, "-", "/dev/stdout", "/dev/null"):
        assert "not a regular file" in job.refusal("-o", output)
    with job.output.with_name("log").open("ab") as log:
        done = subprocess.run(job.command("-o", "/dev/stdout"), stdout=log, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"also standard output" in done.stderr


def test_the_output_keeps_its_mode_and_link_and_the_journal_is_private(job):
    target = job.output.with_name("target")
    job.output.symlink_to("target")
    job.journal = target.with_suffix(".journal")
    job.interrupt(unseeded(1))
    assert stat.S_IMODE(job.journal.stat().st_mode) == 0o600
    job.run(umask=0o027)
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    for mode in (0o600, 0o664):
        target.chmod(mode)
        assert len(job.run()) == 1
        assert job.output.is_symlink() and stat.S_IMODE(target.stat().st_mode) == mode


RELEASED_FLAGS = {
    "defaults": "",
    "flags": "--served-model-name house-model -q int8 --kv-cache-dtype int8 --max-model-len 1536 "
    "--seed 3 --temperature 0.7 --top-p 0.9 --top-k 20 --min-p 0.01 --presence-penalty 0.1 "
    "--frequency-penalty 0.2 --repetition-penalty 1.1 --max-tokens 1200 --generation-config vllm "
    "--allow-special-tokens",
}


@pytest.mark.parametrize("name", RELEASED_FLAGS)
def test_a_journal_of_the_release_resumes_whole(tokenmill, tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/released/368607a/batch", tmp_path / "moved")
    output, journal = folder / f"{name}.jsonl", folder / f"{name}.jsonl.journal"
    records = [record.split(b" ", 3) for record in journal.read_bytes().splitlines()[1:]]
    command = [tokenmill, "batch", folder / "model", "-i", folder / "requests.jsonl", "-o", output]
    flags = ["--threads", "1", *RELEASED_FLAGS[name].split()]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "resuming: 5 of 6" in done.stderr and not journal.exists()
    left, *resumed = (json.loads(each)["response"] for each in output.read_bytes().splitlines())
    assert left["body"]["usage"]["completion_tokens"] == 1000
    assert {each["request_id"]: (each["status_code"], each["body"]) for each in resumed} == {
        request.decode(): (int(status), json.loads(body)) for _, request, status, body in records
    }


def test_another_model_or_setting_is_refused_and_loses_nothing(job, smollm, tiny, tmp_path):
    job.interrupt(unseeded(2))
    before = job.journal.read_bytes()
    assert "another --temperature" in job.call("--temperature", "0.7", status=2)
    job.model = tiny_model(tmp_path / "other", smollm, intermediate_size=64)
    assert "another model" in job.call(status=2)
    assert job.journal.read_bytes() == before
    assert len(job.run(None, "--restart")) == 2
    assert "resuming" not in job.log


def test_a_moved_model_resumes(job, smollm, tmp_path):
    job.interrupt(unseeded(2), "--temperature", "0.7")
    job.model = tiny_model(tmp_path / "copy", smollm, max_position_embeddings=1 << 18)
    assert len(job.run(None, "--temperature", "0.7", "--max-num-seqs", "3")) == 2
    assert "resuming: 2 of 2" in job.log


def test_a_second_run_at_once_is_refused(job):
    job.write([*unseeded(1), line("endless", **ENDLESS)])
    with job.running(1):
        assert "another run" in job.call("--restart", status=1)
        assert job.recorded() == 1


def test_lines_are_ordered_for_the_prefix_cache(job):
    documents = [f"Document {name}. " + f"{name} is a letter. " * 40 for name in "ABCDEF"]
    lines = [
        line(f"{question}-{i}", prompt=f"{document}{question}", max_tokens=1)
        for question in range(4)
        for i, document in enumerate(documents)
    ]
    # Room for two documents: in the file's order, each would be gone before its next question.
    flags = ["--kv-cache-memory-bytes", "128K", "--max-model-len", "256", "--max-num-seqs", "1"]
    usages = [each["response"]["body"]["usage"] for each in job.run(lines, *flags)]
    hits = sum(usage["prompt_tokens_details"]["cached_tokens"] >= 192 for usage in usages)
    # At best 18. Two threads prepare the requests, so on a busy machine one may fall behind.
    assert hits >= 12


def test_order_and_duplicates_hold_across_windows(job):
    first, last = unseeded(2)
    results = job.run([first, *["{}"] * 50_000, last, first])
    assert len(results) == 50_003
    assert [each["custom_id"] for each in results if not each["error"]] == ["r0", "r1"]
    assert results[-1]["error"]["code"] == "duplicate_custom_id"


def test_files_that_cannot_work_are_named_and_left_alone(job):
    assert "in.jsonl" in job.call(status=1)
    assert job.run([]) == []
    job.input.write_text(unseeded(1)[0], encoding="utf-16")
    assert "UTF-16" in job.call(status=1)
    job.write(["custom_id,prompt"])
    assert "no line succeeded" in job.call(status=1)
    assert "would replace the input" in job.call("-o", job.input, status=2)
    assert "not a regular file" in job.call("-o", job.input.parent, status=2)
    assert not job.journal.exists()
    job.journal.write_text("Dear diary")
    assert "not a batch journal" in job.call("--restart", status=1)
    assert job.journal.read_text() == "Dear diary"


def test_a_terminal_shows_progress(job):
    job.write(unseeded(3))
    ours, theirs = pty.openpty()
    subprocess.run(job.command(), stderr=theirs, check=True, timeout=PATIENCE)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while piece := terminal.read(4096):
            shown += piece
    assert b"\r\x1b[K0 of 3 lines" in shown


def test_lines_of_the_other_apis_and_without_a_version(job):
    asked = {"temperature": 0, "ignore_eos": True}
    chat, response, message = job.run(
        [
            line("chat", "/chat/completions", messages=user("Hi"), max_tokens=3, **asked),
            line("response", "/v1/responses", input="Hi", max_output_tokens=3, **asked),
            line("message", "/v1/messages", messages=user("Hi"), max_tokens=3, **asked),
        ]
    )
    text = chat["response"]["body"]["choices"][0]["message"]["content"]
    assert response["response"]["body"]["output"][0]["content"][0]["text"] == text
    assert message["response"]["body"]["content"][0]["text"] == text


def test_embeddings_and_rerank_resume_with_the_servers_bits(job, tokenmill, tmp_path):
    job.model = tmp_path / "minilm"
    shutil.copytree(hub_folder(MINILM), job.model)
    flags = ["--quantization", "none", "--threads", "1"]
    bodies = [{"input": TEXTS[:2]}, {"input": "a", "encoding_format": "base64"}]
    ranking = {"query": QUERY, "documents": TEXTS[:2]}
    with serve(tokenmill, job.model, *flags) as server:
        expected = [server.post(EMBEDDINGS, **body)["data"] for body in bodies]
        ranked = server.post(RERANK, **ranking)["results"]
    model = {"model": "text-embedding-3-small"}
    lines = [line(f"e{i}", EMBEDDINGS, **body, **model) for i, body in enumerate(bodies)]
    job.write([*lines, line("slow", EMBEDDINGS, input=["z " * 250] * 5000)])
    with job.running(2, *flags):
        pass
    job.write([*lines, line("r", "/rerank", **ranking), line("long", EMBEDDINGS, input=LONG)])

    pooling = job.model / "1_Pooling/config.json"
    original = pooling.read_bytes()
    edit_json(pooling, pooling_mode="cls")
    assert "another model" in job.refusal(*flags)
    pooling.write_bytes(original)
    *embedded, reranked, refused = job.run(None, *flags)
    assert "resuming: 2 of 4" in job.log
    assert [each["response"]["body"]["data"] for each in embedded] == expected
    assert reranked["response"]["body"]["results"] == ranked
    assert refused["error"]["code"] == "context_length_exceeded"


def test_recordings_are_transcribed(job):
    job.model = WHISPER
    route = "/v1/audio/transcriptions"
    body = {"model": "whisper-1", "file": base64.b64encode(YOUNG_MAN.read_bytes()).decode()}
    lines = [line(form, route, **body, response_format=form) for form in ("json", "srt")]
    lines.append(line("bad", "/v1/audio/translations", file="AAAA"))
    whole, subtitles, bad = job.run(lines, "--quantization", "none", "--threads", "1")
    assert "young man" in whole["response"]["body"]["text"]
    assert subtitles["response"]["body"].startswith("1\n00:00:00,000 --> ")
    assert bad["response"]["status_code"] == 400
