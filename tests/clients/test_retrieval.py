"""A LangChain app that indexes, reranks and answers, all against one server."""

import pytest

from pooling_models import MINILM, MS_MARCO
from serving import serve

pytest_plugins = ["conftest"]

KEY = "key-for-tests"
NOTES = [
    "The lighthouse at Skarvik is painted green.",
    "The keeper of the lighthouse at Skarvik is named Ingrid.",
    "The keeper of the zoo in Tromdal is named Pavel.",
    "Ferries leave Skarvik every two hours.",
    "Sourdough needs a day to rise.",
    "A lighthouse's lamp must be cleaned weekly.",
    "Chess is played on sixty-four squares.",
]


@pytest.fixture(scope="module")
def server(tokenmill, smollm):
    models = ["--extra-model", f"embedder={MINILM}", f"reranker={MS_MARCO}"]
    flags = ["--served-model-name", "smollm", "--api-key", KEY]
    with serve(tokenmill, smollm, *models, *flags, key=KEY) as running:
        yield running


def test_langchain_indexes_reranks_and_answers(server):
    from langchain_cohere import CohereRerank
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_openai import ChatOpenAI, OpenAIEmbeddings

    access = {"base_url": f"{server.url}/v1", "api_key": KEY}
    embeddings = OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False, **access)
    reranker = CohereRerank(model="reranker", base_url=server.url, cohere_api_key=KEY, top_n=1)
    chat = ChatOpenAI(model="smollm", temperature=0, max_tokens=24, **access)
    prompt = ChatPromptTemplate([("human", "{context}\n\n{question}")])

    question = "What is the name of the keeper of the lighthouse at Skarvik?"
    store = InMemoryVectorStore.from_texts(NOTES, embeddings)
    found = store.as_retriever(search_kwargs={"k": 4}).invoke(question)
    assert {NOTES[0], NOTES[1]} <= {each.page_content for each in found}
    [best] = reranker.compress_documents(found[::-1], question)
    assert best.page_content == NOTES[1]
    chain = prompt | chat | StrOutputParser()
    assert "Ingrid" in chain.invoke({"context": best.page_content, "question": question})
