"""The page of a server that loads its models on request."""

from playwright.sync_api import expect

from machine_models import Machine, loaded
from page.browsing import finished_turn, say


def test_a_model_loads_with_its_first_message(visit, tokenmill, smollm, tmp_path):
    machine = Machine(tmp_path, smollm)
    with machine.serve(tokenmill, "--max-tokens", 4) as server:
        page = visit(server.url)
        expect(page.get_by_text("tokenmill pull")).to_be_visible()

        machine.add_tiny("test/a")
        machine.add_tiny("test/b", max_position_embeddings=512)
        page.reload()
        with page.expect_response(lambda reply: "test/b" in (reply.request.post_data or "")):
            page.get_by_label("Model", exact=True).select_option("test/b")
        expect(page.get_by_text("test/b has a context of 512 tokens.")).to_be_visible()
        assert not loaded(server)

        say(page, "Hello")
        finished_turn(page)
        assert list(loaded(server)) == ["test/b"]
        assert server.metric("vllm:generation_tokens_total") == 4
