"""Which class carries out an entry."""

from hctnet_ray.config.entry import Entry
from hctnet_ray.methods.interface import Method
from hctnet_ray.methods.network import NetworkMethod


def method_of(entry: Entry) -> Method:
    if entry.is_network:
        return NetworkMethod(entry)
    from hctnet_ray.methods.descriptors import DescriptorMethod  # spares networks scikit-learn's import

    return DescriptorMethod(entry)
