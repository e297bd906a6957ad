"""The quick listener, and the standard one that stands in for it, treat a client alike."""

import queue
import socket
import threading

import grpc
import pytest

from support.faulty_builds import eventually
from unitybridge._links.bell import Bell
from unitybridge._links.listener import METHOD, StandardListener, round_trips
from unitybridge._links.quick_listener import QuickListener
from unitybridge._links.server import Server, best_listener
from unitybridge._protocol.replies import GOODBYE

LONG = 30
LIMIT = 2**21


@pytest.fixture
def threads():
    return set(threading.enumerate())


@pytest.fixture
def heard():
    return queue.SimpleQueue()


@pytest.fixture(params=[QuickListener, StandardListener])
def server(request, heard):
    server = Server(0, LIMIT, heard.put, Bell(), request.param)
    yield server
    server.stop()


@pytest.fixture
def dial(server):
    channels = []

    def dial(method=METHOD):
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        channels.append(grpc.insecure_channel(f"127.0.0.1:{server.port}", own_connection))
        call = channels[-1].unary_unary(method)
        return lambda message: call.future(message, timeout=LONG)

    yield dial
    for channel in channels:
        channel.close()


def test_the_installed_grpcio_gets_the_quick_one():
    assert best_listener() is QuickListener


def test_a_listener_that_does_not_fit_the_installed_grpcio_fails_its_probe():
    class Outdated(QuickListener):
        def bind(self, address):
            return self._server.add_port_by_a_name_that_is_gone(address)

    class Garbling(StandardListener):
        def _exchange(self, requests, context):
            return next(requests)[::-1]

    assert [round_trips(each) for each in (Outdated, Garbling, StandardListener)] == [0, 0, 1]


@pytest.mark.parametrize("size", [0, 1, LIMIT])
def test_each_message_gets_its_own_reply_whichever_thread_serves(server, dial, heard, size):
    say = dial()
    for turn in range(20):
        call = say(bytes([turn]) * size)
        while turn % 10 > 2 and heard.empty():
            server.bell.wait(0.05)
            server.bell.clear()
        assert heard.get(timeout=LONG) == bytes([turn]) * size
        server.answer(bytes([turn + 1]) * size)
        assert call.result() == bytes([turn + 1]) * size


def test_strangers_and_other_methods_are_turned_away_while_a_call_is_held(server, dial, heard):
    held = dial()(b"player")
    assert heard.get(timeout=LONG) == b"player"

    for _ in range(6):
        assert dial()(b"stranger").code() == grpc.StatusCode.UNAVAILABLE
        assert dial("/other/Method")(b"").code() == grpc.StatusCode.UNIMPLEMENTED

    server.answer(b"reply")
    assert held.result() == b"reply" and heard.empty() and not server.dropped


def test_a_message_over_the_limit_is_seen_to_be_dropped(server, dial, heard):
    say = dial()
    first = say(b"")
    server.answer(heard.get(timeout=LONG))
    first.result()

    assert say(bytes(LIMIT + 1)).code() != grpc.StatusCode.DEADLINE_EXCEEDED
    assert eventually(lambda: server.dropped) and heard.empty()


def test_stopping_says_goodbye_and_frees_the_port_and_threads(threads, server, dial, heard):
    held = dial()(b"player")
    heard.get(timeout=LONG)

    server.stop()

    assert held.result() == GOODBYE
    socket.create_server(("127.0.0.1", server.port)).close()
    assert not [each for each in {*threading.enumerate()} - threads if "unitybridge" in each.name]


def test_servers_that_share_a_bell_come_and_go_without_disturbing_each_other(server, dial, heard):
    say = dial()
    for turn in range(5):
        other = Server(0, LIMIT, heard.put, server.bell, type(server._listener))
        call = say(bytes([turn]))
        with grpc.insecure_channel(f"127.0.0.1:{other.port}") as channel:
            theirs = channel.unary_unary(METHOD).future(b"other", timeout=LONG)
            assert {heard.get(timeout=LONG), heard.get(timeout=LONG)} == {bytes([turn]), b"other"}
            other.stop()
            assert theirs.result() == GOODBYE
        server.answer(b"reply")
        assert call.result() == b"reply"
