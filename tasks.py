"""Every duoduo operation as an invoke task; `inv --list` shows them."""

from duoduo.tasks import collection

namespace = collection()
