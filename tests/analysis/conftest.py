import pytest

from tests.analysis.scenes import scene
from tests.oracles import evaluate


@pytest.fixture(scope="package")
def documents():
    return scene()


@pytest.fixture(scope="package")
def on_engine(documents, engine):
    return evaluate(*documents, engine=engine)


@pytest.fixture(scope="package")
def ev(documents):
    return evaluate(*documents)


@pytest.fixture(scope="package")
def examples(request):
    return request.config.rootpath / "examples"
