import socket
import threading

from koordlet.agent import query_socket


def test_a_command_that_has_gone_before_its_turn_gets_no_answer(tmp_path):
    answered, may_end = [], threading.Event()

    def answer(question):
        answered.append(question)
        may_end.wait(30)
        return b"answer"

    def send(question):
        client = socket.socket(socket.AF_UNIX)
        client.connect(query_socket._address(tmp_path))
        client.sendall(question)
        client.shutdown(socket.SHUT_WR)
        return client

    with query_socket.listen(tmp_path, answer), send(b"first"):
        send(b"gone").close()
        may_end.set()

        assert query_socket.ask(tmp_path, b"last") == b"answer"
        assert answered == [b"first", b"last"]
