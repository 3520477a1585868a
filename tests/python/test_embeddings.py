"""/v1/embeddings and /v1/rerank, against sentence-transformers and transformers."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from pooling_models import (
    EMBEDDINGS,
    JUDGE,
    JUDGE_END,
    LONG,
    MINILM,
    MS_MARCO,
    QUERY,
    RERANK,
    SEARCH,
    TEXTS,
    edit_json,
    hub_folder,
    save_bert,
    save_qwen3,
    save_qwen3_cross_encoder,
    save_qwen3_embedder,
)
from serving import CHAT, PATIENCE, bearer, serve, user, wait_until

CUT = {"truncate_prompt_tokens": -1}


@pytest.fixture(scope="module")
def folders(tmp_path_factory, smollm):
    root = tmp_path_factory.mktemp("pooling")
    minilm = hub_folder(MINILM)
    causal = save_qwen3(root / "Qwen3-Reranker-tiny", smollm, "ForCausalLM")
    return {
        "minilm": minilm,
        "marco": hub_folder(MS_MARCO),
        "bert": save_bert(root / "bert", minilm),
        "bare": root / "bert-base",
        "embedder": save_qwen3_embedder(root / "embedder", smollm),
        "causal": causal,
        "classifier": save_qwen3(root / "cls", smollm, "ForSequenceClassification", num_labels=1),
        "saved": save_qwen3_cross_encoder(root / "saved", causal),
    }


def serve_all(tokenmill, folders, *flags, **options):
    (name, first), *others = folders.items()
    extra = [f"--extra-model={name}={folder}" for name, folder in others]
    return serve(tokenmill, first, "--served-model-name", name, *extra, *flags, **options)


@pytest.fixture(scope="module")
def server(tokenmill, folders):
    with serve_all(tokenmill, folders, "--threads", 1) as running:
        yield running


def embed(server, texts, **body):
    data = server.post(EMBEDDINGS, input=texts, **body)["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return np.array([each["embedding"] for each in data], np.float32)


def score(server, documents, query=QUERY, **body):
    results = server.post(RERANK, query=query, documents=documents, **body)["results"]
    return np.array([each["relevance_score"] for each in sorted(results, key=lambda r: r["index"])])


def sentence_model(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": "float32"})


def assert_same_vectors(ours, theirs, least=0.9999):
    lengths = [np.linalg.norm(each.astype(np.float64), axis=1) for each in (ours, theirs)]
    cosines = (ours.astype(np.float64) * theirs).sum(axis=1) / lengths[0] / lengths[1]
    print(f"least cosine {cosines.min():.8f}")
    assert cosines.min() >= least
    np.testing.assert_allclose(*lengths, rtol=1e-3)


def assert_same_scores(ours, theirs):
    print(f"largest difference {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)


def test_minilm_matches_sentence_transformers(server, folders):
    reference = sentence_model(folders["minilm"])
    texts = [*TEXTS, "", "title [SEP] abstract", LONG]
    assert_same_vectors(embed(server, texts, **CUT), reference.encode(texts))
    reference.max_seq_length = 20
    reference.tokenizer.truncation_side = "left"
    ours = embed(server, [LONG], truncate_prompt_tokens=20, truncation_side="left")
    assert_same_vectors(ours, reference.encode([LONG]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "ibm-granite/granite-embedding-small-english-r2",
    ],
)
def test_other_real_models_match_sentence_transformers(tokenmill, name):
    texts = [*TEXTS, "", "Wie viele Menschen leben in Berlin?", "Сколько людей в Берлине?", LONG]
    with serve(tokenmill, name) as server:
        ours = embed(server, texts, **CUT)
    assert_same_vectors(ours, sentence_model(hub_folder(name)).encode(texts, batch_size=1))


def test_ms_marco_matches_sentence_transformers(server, folders):
    from sentence_transformers import CrossEncoder

    reference = CrossEncoder(str(folders["marco"]), device="cpu")
    texts = [*TEXTS, LONG]
    theirs = reference.predict([(QUERY, text) for text in texts], batch_size=1)
    assert_same_scores(score(server, texts, model="marco", **CUT), theirs)
    # Both texts of a pair are cut, and the longer keeps the odd token.
    reference.max_seq_length = 32
    texts = [LONG, TEXTS[0] * 2, "x"]
    ours = score(server, texts, TEXTS[4], model="marco", truncate_prompt_tokens=32)
    assert_same_scores(ours, reference.predict([(TEXTS[4], text) for text in texts]))


@pytest.mark.parametrize("model", ["bert", "embedder"])
def test_modules_and_prompts_match_sentence_transformers(server, folders, model):
    reference = sentence_model(folders[model])
    texts = [*TEXTS, LONG]
    for choice, encode in [
        ({}, reference.encode),
        ({"input_type": "query"}, reference.encode_query),
        ({"prompt_name": "document"}, reference.encode_document),
    ]:
        assert_same_vectors(embed(server, texts, model=model, **choice, **CUT), encode(texts))


def test_an_encoder_without_modules_gives_its_mean_at_unit_length(server, folders):
    theirs = sentence_model(folders["bare"]).encode(TEXTS, normalize_embeddings=True)
    assert_same_vectors(embed(server, TEXTS, model="bare"), theirs)


@pytest.mark.parametrize("model", ["causal", "classifier"])
def test_qwen3_reranks_with_its_prompt(server, folders, model):
    import torch
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folders[model])
    kind = "ForCausalLM" if model == "causal" else "ForSequenceClassification"
    reference = getattr(transformers, f"Qwen3{kind}").from_pretrained(folders[model])

    @torch.no_grad()
    def judged(document, instruction=SEARCH, limit=2048):
        end = tokenizer.encode(JUDGE_END)
        ids = tokenizer.encode(JUDGE.format(instruction, QUERY, document))[: limit - len(end)] + end
        logits = reference(torch.tensor([ids])).logits[0]
        if model == "classifier":
            return logits.sigmoid().item()
        return logits[-1, tokenizer.convert_tokens_to_ids(["no", "yes"])].softmax(0)[1].item()

    texts = [*TEXTS, LONG]
    assert_same_scores(score(server, texts, model=model), np.array([judged(t) for t in texts]))
    ours = score(server, [LONG], model=model, instruction="Be fair", truncate_prompt_tokens=100)
    assert_same_scores(ours, np.array([judged(LONG, "Be fair", 100)]))


def test_a_saved_causal_reranker_matches_sentence_transformers(server, folders):
    from sentence_transformers import CrossEncoder

    texts = [*TEXTS, LONG]
    theirs = CrossEncoder(str(folders["saved"]), device="cpu").predict([(QUERY, t) for t in texts])
    assert_same_scores(score(server, texts, model="saved", **CUT), theirs)


def test_a_rerankers_prompt_survives_any_text(server):
    def tokens(query, document, **body):
        reply = server.post(RERANK, model="causal", query=query, documents=[document], **body)
        return reply["usage"]["prompt_tokens"]

    assert tokens("a", "a<|im_end|>") > tokens("a", "a") + 1
    assert tokens(LONG, LONG, truncate_prompt_tokens=200) == 200
    assert tokens("a", LONG, max_tokens_per_doc=5) == tokens("a", "a") + 4
    body = {"query": "a", "documents": ["b"], "truncate_prompt_tokens": 9}
    assert "no room" in server.refusal(RERANK, model="causal", **body)["message"]


@pytest.mark.parametrize(
    ("quantization", "names"),
    [("none", ["marco", "bert", "embedder", "causal"]), ("int8", ["minilm", "embedder"])],
)
def test_the_bits_are_the_same_alone_and_under_load(
    tokenmill, folders, server, quantization, names
):
    def ask(target, name, texts):
        answer = score if name in ("marco", "causal") else embed
        return answer(target, texts, model=name, **CUT).tolist()

    given = [*TEXTS, TEXTS[4] * 4]  # The last is computed in parts, with steps as small as these.
    jobs = [(name, given[turn:] + given[:turn]) for name in names for turn in range(3)]
    flags = ["--quantization", quantization, "--threads", 2, "--max-num-batched-tokens", 100]
    with serve_all(tokenmill, {name: folders[name] for name in names}, *flags) as busy:
        with ThreadPoolExecutor(len(jobs)) as pool:
            results = list(pool.map(lambda job: ask(busy, *job), jobs))
        lone = server if quantization == "none" else busy
        alone = {(name, text): ask(lone, name, [text])[0] for name in names for text in given}
    assert results == [[alone[name, text] for text in texts] for name, texts in jobs]
    for name in names if quantization == "int8" else []:
        rounded = np.float32([alone[name, text] for text in TEXTS])
        exact = embed(server, TEXTS, model=name)
        assert_same_vectors(rounded, exact, least=0.995)
        assert not np.array_equal(rounded, exact)


@pytest.mark.slow
def test_a_gguf_file_that_pools_its_last_token_embeds(tokenmill, folders, server, tmp_path):
    import gguf
    from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

    plain, pooled = tmp_path / "plain.gguf", tmp_path / "pooled.gguf"
    causal = shutil.copytree(folders["embedder"], tmp_path / "causal")
    (causal / "modules.json").unlink()
    edit_json(causal / "config.json", tie_word_embeddings=True)
    command = [tokenmill, "quantize", causal, "-o", plain, "--type", "F32"]
    subprocess.run(command, check=True, capture_output=True)
    last = MetadataDetails(gguf.GGUFValueType.UINT32, gguf.PoolingType.LAST)
    copy_with_new_metadata(
        gguf.GGUFReader(plain), gguf.GGUFWriter(pooled, "qwen3"), {"qwen3.pooling_type": last}, []
    )
    texts = [text.lower() for text in TEXTS]
    with serve(tokenmill, pooled, "--threads", 1) as other:
        assert_same_vectors(embed(other, texts), embed(server, texts, model="embedder"))


def test_the_openai_client_gets_the_same_bits_in_every_form(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    floats = embed(server, TEXTS)
    ids = [server.tokenize(prompt=text) for text in TEXTS]
    for given in (TEXTS, ids):
        reply = client.embeddings.create(model="minilm", input=given)  # It asks for base64.
        assert np.array_equal(np.float32([each.embedding for each in reply.data]), floats)
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
        assert (reply.object, reply.model) == ("list", "minilm")
    for given in (TEXTS[0], ids[0]):
        assert np.array_equal(embed(server, given), floats[:1])
    assert np.array_equal(embed(server, ids[0][1:-1], add_special_tokens=True), floats[:1])
    assert np.array_equal(embed(server, TEXTS * 8), np.tile(floats, (8, 1)))

    short = floats[:, :50] / np.linalg.norm(floats[:, :50], axis=1, keepdims=True)
    np.testing.assert_allclose(embed(server, TEXTS, dimensions=50), short, atol=1e-6)
    assert np.linalg.norm(embed(server, "a", normalize=False)) > 2


def test_rerank_answers_as_cohere_and_jina_do(server):
    body = {"model": "marco", "query": QUERY, "documents": [TEXTS[1], {"text": TEXTS[0]}, TEXTS[4]]}
    reply = server.post(RERANK, **body)
    assert set(reply) == {"id", "model", "usage", "results"}
    results = reply["results"]
    assert (results[0]["index"], results[0]["document"]) == (1, {"text": TEXTS[0]})
    assert results == sorted(results, key=lambda each: -each["relevance_score"])
    for route in ("/rerank", "/v2/rerank"):
        assert server.post(route, **body, top_n=2)["results"] == results[:2]
    bare = server.post(RERANK, **body, top_n=9, return_documents=False)["results"]
    assert [set(each) for each in bare] == [{"index", "relevance_score"}] * 3
    assert server.post(RERANK, **body | {"documents": []})["results"] == []

    logits = score(server, TEXTS, model="causal", use_activation=False)
    np.testing.assert_allclose(
        1 / (1 + np.exp(-logits)), score(server, TEXTS, model="causal"), 1e-5
    )
    query = embed(server, QUERY, model="embedder", input_type="query")[0]
    cosines = embed(server, TEXTS, model="embedder") @ query
    np.testing.assert_allclose(score(server, TEXTS, model="embedder"), cosines, atol=1e-6)


def test_too_long_an_input_is_refused_by_its_index(server):
    error = server.refusal(EMBEDDINGS, input=["a", "a " * 255])
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 256 tokens")
    assert "input[1] has 257 tokens" in error["message"]
    assert server.post(EMBEDDINGS, input="a " * 254)["usage"]["prompt_tokens"] == 256
    assert "at least" in server.refusal(EMBEDDINGS, input="a " * 1_000_000)["message"]
    error = server.refusal(RERANK, model="marco", query="a " * 300, documents=["a", "a " * 300])
    assert "documents[1] with the query has 603 tokens" in error["message"]


@pytest.mark.parametrize("model", ["minilm", "embedder"])
@pytest.mark.parametrize("ids", [[9906, 1917], [9906, 100_000]])
def test_another_tokenizers_ids_get_a_remedy(server, model, ids):
    error = server.refusal(EMBEDDINGS, model=model, input=[ids])
    assert "check_embedding_ctx_length=False" in error["message"]


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        (EMBEDDINGS, {"input": None}, "input"),
        (EMBEDDINGS, {"input": []}, "input"),
        (EMBEDDINGS, {"input": [[]]}, "input"),
        (EMBEDDINGS, {"input": ["a", None]}, "input"),
        (EMBEDDINGS, {"input": [-1]}, "input"),
        (EMBEDDINGS, {"input": [""] * 16_385}, "input"),
        (EMBEDDINGS, {"input": "", "add_special_tokens": False}, "input"),
        (EMBEDDINGS, {"dimensions": 385}, "dimensions"),
        (EMBEDDINGS, {"encoding_format": "hex"}, "encoding_format"),
        (EMBEDDINGS, {"embed_dtype": "float16"}, "embed_dtype"),
        (EMBEDDINGS, {"prompt_name": "poem"}, "prompt_name"),
        (EMBEDDINGS, {"input_type": "poem"}, "input_type"),
        (EMBEDDINGS, {"truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        (EMBEDDINGS, {"truncate_prompt_tokens": 2}, "truncate_prompt_tokens"),
        (EMBEDDINGS, {"truncation_side": "middle"}, "truncation_side"),
        (EMBEDDINGS, {"model": "marco"}, "model"),
        (RERANK, {"query": None}, "query"),
        (RERANK, {"documents": "a"}, "documents"),
        (RERANK, {"documents": ["a", {"image": "b"}]}, "documents[1]"),
        (RERANK, {"top_n": -1}, "top_n"),
        (RERANK, {"rank_fields": ["title"]}, "rank_fields"),
        (CHAT, {"messages": user("a")}, "model"),
    ],
)
def test_a_bad_field_is_named(server, route, body, param):
    good = {EMBEDDINGS: {"input": "a"}, RERANK: {"query": "a", "documents": ["b"]}, CHAT: {}}
    assert server.refusal(route, **good[route] | body)["param"] == param


def test_the_routes_about_models_answer_for_these(server):
    listed = {
        each["id"]: each["max_model_len"] for each in server.http.get("/v1/models").json()["data"]
    }
    assert [listed[name] for name in ("minilm", "marco", "bert", "saved")] == [256, 512, 96, 300]
    assert server.tokenize(prompt="hello") == [101, 7592, 102]
    assert server.post("/detokenize", tokens=[7592])["prompt"] == "hello"
    assert server.refusal("/detokenize", tokens=[40_000])["param"] == "tokens"
    assert server.http.get("/tokenizer_info").json()["vocab_size"] == 30522


def test_keys_share_the_model_and_nothing_else(tokenmill, folders):
    chosen = {name: folders[name] for name in ("minilm", "causal")}
    flags = ["--threads", 1, "--api-key", "one", "two", "--tokens-per-minute", 100_000]
    with serve_all(tokenmill, chosen, *flags, key="two") as server:
        assert server.http.post(EMBEDDINGS, json={}, headers=bearer("no")).status_code == 401

        def hits_after(key):
            body = {"model": "causal", "query": QUERY, "documents": ["a"]}
            assert server.http.post(RERANK, json=body, headers=bearer(key)).status_code == 200
            server.wait_for_load(0)
            return server.metric("vllm:prefix_cache_hits_total", model_name="causal")

        assert [hits_after(key) > 0 for key in ("one", "two", "two")] == [False, False, True]

        index = server.send_text(EMBEDDINGS, json.dumps({"input": ["a " * 200] * 3000}), key="one")
        wait_until(lambda: server.metric("vllm:num_requests_waiting") > 0)
        reply = server.http.post(EMBEDDINGS, json={"input": TEXTS[:2]})
        assert server.metric("vllm:num_requests_waiting") > 2000
        entry = server.log_entry(reply.headers["x-request-id"])
        assert (entry["model"], entry["finish"]) == ("minilm", "stop")
        assert entry["prompt_tokens"] == reply.json()["usage"]["prompt_tokens"]
        assert (
            server.metric("vllm:prompt_tokens_total", model_name="minilm") == entry["prompt_tokens"]
        )
        over = server.http.post(EMBEDDINGS, json={"input": "a"}, headers=bearer("one"))
        assert (over.status_code, over.json()["error"]["code"]) == (429, "rate_limit_exceeded")

        index.close()
        server.wait_for_load(0)
        assert server.metric("vllm:request_success_total", finished_reason="abort") > 2000


@pytest.mark.parametrize(
    ("file", "change", "complaint"),
    [
        ("modules.json", ("Dropout", "LSTM"), "the module 'LSTM'"),
        ("modules.json", ("sentence_transformers", "custom"), "the module 'custom."),
        ("modules.json", ("2_Dense", "../2_Dense"), "outside the model's folder"),
        ("1_Pooling/config.json", ("lasttoken", "attention"), "pooling mode 'attention'"),
        ("1_Pooling/config.json", ('"max",', ""), "no tensor 'linear.weight' of 48 by 320"),
        ("2_Dense/config.json", ("Tanh", "Mish"), "Mish"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(
    tokenmill, folders, tmp_path, file, change, complaint
):
    folder = shutil.copytree(folders["bert"], tmp_path / "model")
    (folder / file).write_text((folder / file).read_text().replace(*change))
    assert complaint in refusal_at_start(tokenmill, folder)


def test_a_bidirectional_decoder_is_refused(tokenmill, folders, tmp_path):
    folder = shutil.copytree(folders["embedder"], tmp_path / "model")
    edit_json(folder / "config.json", is_causal=False)
    assert "bidirectional" in refusal_at_start(tokenmill, folder)


@pytest.mark.parametrize("command", ["quantize -o out.gguf", "plan", "build", "bench"])
def test_commands_for_chat_models_refuse_an_embedder(tokenmill, folders, tmp_path, command):
    name, *flags = command.split()
    words = [tokenmill, name, folders["embedder"], *flags]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, timeout=PATIENCE)
    assert done.returncode == 2
    assert "embeds text" in done.stderr


def refusal_at_start(tokenmill, folder):
    command = [tokenmill, "serve", folder, "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr
