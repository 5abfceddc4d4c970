import pytest

import rlds_bridge as rb
from rlds_bridge.storage import remote


@pytest.mark.parametrize(("fault", "raised", "tries"), [(TypeError, TypeError, 1), (TimeoutError, rb.BridgeError, 10)])
def test_only_faults_of_the_store_are_tried_again(monkeypatch, fault, raised, tries):
    calls = []

    class Store:
        def cat_file(self, url):
            calls.append(url)
            raise fault

    monkeypatch.setattr(remote, "_store", lambda *_: Store())
    monkeypatch.setattr(remote, "_FIRST_PAUSE", 0)
    with pytest.raises(raised):
        remote.Remote("mock://bucket/file").read_bytes()
    assert len(calls) == tries
