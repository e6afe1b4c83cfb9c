"""Which addresses may be sent a credential or private words, and which are public."""

import functools
import ipaddress
import re
from urllib.parse import urlsplit

_INTERNAL = (".local", ".lan", ".internal", ".intranet", ".home.arpa", ".localhost")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class UnsafeAddress(ValueError):
    """The message continues a sentence that starts with the name of the setting."""


@functools.lru_cache(maxsize=64)
def protected(url: str, scheme: str = "http") -> str:
    """An address that is encrypted or stays on the owner's network, without a closing slash."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise UnsafeAddress(f"is not a valid address. Use {scheme}s://host/path") from None
    if "@" in parts.netloc:
        raise UnsafeAddress("must not carry user:pass@. Give the credential separately")
    encrypted = parts.scheme == f"{scheme}s"
    stays_near = parts.scheme == scheme and is_near(url)
    if not parts.hostname or not (encrypted or stays_near):
        raise UnsafeAddress(
            f"must be {scheme}s, or {scheme} to a loopback, private or internal name"
        )
    return url.rstrip("/")


@functools.lru_cache(maxsize=64)
def is_near(url: str) -> bool:
    """Whether an address is on this machine or the owner's own network."""
    host = urlsplit(url).hostname or ""
    if is_ip(host):
        return not _unwrapped(host).is_global
    # Resolvers read a bare number as an IP address, which may be anywhere.
    is_number = re.fullmatch(r"\d+|0x[\da-f]+", host) is not None
    return host.endswith(_INTERNAL) or ("." not in host and not is_number)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return _unwrapped(host).is_loopback if is_ip(host) else host == "localhost"


def is_public(ip: str) -> bool:
    """Whether a page that someone else chose may be read from this IP address."""
    address = _unwrapped(ip)
    return address.is_global and not address.is_multicast and not address.is_reserved


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _unwrapped(ip: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Several IPv6 forms only wrap an IPv4 address."""
    address = ipaddress.ip_address(ip)
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
