"""The site's own registries, time servers and CAs, as Talos documents."""

from collections.abc import Iterator, Mapping

from cluster.render.documents import Document, document
from cluster.spec.load import Spec
from cluster.spec.tokens import Token


def server_documents(spec: Spec) -> Iterator[Document]:
    talos = spec.config.talos
    if talos.ntp:
        yield document("TimeSyncConfig", ntp={"servers": list(talos.ntp)})
    if spec.trusted_roots:
        yield document("TrustedRootsConfig", name="site", certificates=spec.trusted_roots)
    # Behind an air gap, falling back to the registry itself would only hide the mirror's error.
    no_fallback = {"skipFallback": True} if spec.config.air_gapped else {}
    for registry, mirror in sorted(talos.mirrors.items()):
        endpoint = {"url": mirror.url, **({"overridePath": True} if mirror.overrides_path else {})}
        yield document("RegistryMirrorConfig", name=registry, endpoints=[endpoint], **no_fallback)


def login_documents(spec: Spec, secrets: Mapping[str, Token]) -> list[Document]:
    logins = {m.host: secrets[m.login] for m in spec.config.talos.mirrors.values() if m.login}
    return [
        document("RegistryAuthConfig", name=host, username=login.id, password=login.secret)
        for host, login in sorted(logins.items())
    ]
