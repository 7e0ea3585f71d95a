"""The gRPC API as any Python program uses it: grpcio, and stubs that protoc makes on import."""

import contextlib
import importlib
import queue
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc

from harness import ROOT, TIMEOUT, wait_until

Code = grpc.StatusCode
DEFAULT_QKEY = 0x11111111
MAX_BATCH = 10_000


def _generate():
    ours = sorted((ROOT / "proto/rdmad/v1").glob("*.proto"))
    standard = sorted(Path(__file__).parent.glob("*.proto"))
    names = {path.stem: f"rdmad.v1.{path.stem}" for path in ours}
    names |= {path.stem: path.stem for path in standard}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["protoc", f"-I{ROOT / 'proto'}", f"-I{Path(__file__).parent}",
             f"--python_out={folder}", f"--grpc_out={folder}",
             f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}", *ours, *standard],
            check=True)
        sys.path.insert(0, folder)
        modules = [{stem: importlib.import_module(name + suffix) for stem, name in names.items()}
                   for suffix in ("_pb2", "_pb2_grpc")]
        sys.path.remove(folder)
    return modules


MESSAGES, _STUBS = _generate()
Entry = MESSAGES["resources"].Entry
Change = MESSAGES["directory"].WatchResponse.Change


class Service:
    """A generated stub whose methods take the request's fields as keywords.

    A method with a stream of requests takes an iterable of such fields.
    """

    def __init__(self, client, file, name):
        self._client = client
        self._stub = getattr(_STUBS[file], name + "Stub")(client.channel)
        self._methods = MESSAGES[file].DESCRIPTOR.services_by_name[name].methods_by_name

    def __getattr__(self, name):
        kind = self._methods[name].input_type
        message = getattr(MESSAGES[Path(kind.file.name).stem], kind.name)

        def call(stream=None, *, timeout=TIMEOUT, **fields):
            request = message(**fields) if stream is None else (message(**one) for one in stream)
            metadata = [("rdmad-session", self._client.token)] if self._client.token else []
            return getattr(self._stub, name)(request, timeout=timeout, metadata=metadata)
        return call


class Client:
    """One connection to a socket, with gRPC's default limits."""

    def __init__(self, place, token=None, tls_dir=None):
        """`place` is a socket's path or, with `tls_dir`, HOST:PORT."""
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if tls_dir:
            files = [(tls_dir / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
            self.channel = grpc.secure_channel(place, grpc.ssl_channel_credentials(*files), options)
        else:
            self.channel = grpc.insecure_channel(f"unix:{place}", options)
        self.token = token
        self.session = None
        self._session_requests = queue.SimpleQueue()
        self.admin = Service(self, "admin", "Admin")
        self.directory = Service(self, "directory", "Directory")
        self.endpoints = Service(self, "endpoints", "Endpoints")
        self.resources = Service(self, "resources", "Resources")
        self.work = Service(self, "work", "Work")
        self.registry = Service(self, "registry", "Registry")
        self.health = Service(self, "health", "Health")
        self.reflection = Service(self, "reflection", "ServerReflection")

    def open_session(self):
        self.session = self.endpoints.OpenSession(iter(self._session_requests.get, None),
                                                  timeout=None)
        self.token = next(self.session).token
        return self

    def end_session(self):
        self._session_requests.put(None)

    def close(self):
        self.channel.close()
        self.end_session()

    def open_endpoint(self, group="", name="", **fields):
        return self.endpoints.OpenEndpoint(group=group, name=name,
                                           **{"service": "SERVICE_DATAGRAMS"} | fields)

    def new_vector(self, **fields):
        """Returns a reference to an address vector in a protection domain of its own."""
        domain = ref(self.resources.CreateProtectionDomain())
        return ref(self.resources.CreateAddressVector(protection_domain=domain, **fields))

    def members(self, group):
        return [member.name for member in collect(self.directory.ListMembers, "members",
                                                  group=group)]

    def objects(self):
        return dict(self.admin.GetStatus().objects)

    def quiet_objects(self):
        """The counts, once the sessions of earlier tests have gone."""
        def counts():
            objects = self.objects()
            return objects["sessions"] == 0 and objects
        wait_until(counts, "earlier sessions to end")
        return self.objects()

    def counters(self):
        return dict(self.admin.GetStatus().counters)


def ref(thing):
    return {"handle": thing.handle}


def address(qpn, **fields):
    """An address for tests that send nothing to it."""
    return {"gid": "127.0.0.9", "qpn": qpn} | fields


def member(name, qpn=17, **fields):
    return {"name": name, "address": address(qpn)} | fields


def pages(method, **fields):
    page = method(**fields)
    yield page
    while page.next_page_token:
        page = method(page_token=page.next_page_token, **fields)
        yield page


def collect(method, field, **fields):
    return [item for page in pages(method, **fields) for item in getattr(page, field)]


def codes(response):
    """The status of each result of a batch."""
    by_number = {code.value[0]: code for code in Code}
    return [by_number[getattr(result, "status", result).code] for result in response.results]


@contextlib.contextmanager
def refused(code, *phrases):
    try:
        yield
    except grpc.RpcError as error:
        assert error.code() == code, f"{error.code()}: {error.details()}"
        for phrase in phrases:
            assert str(phrase) in error.details(), f"no {phrase!r} in: {error.details()}"
    else:
        raise AssertionError(f"the call succeeded, and should have given {code}")
