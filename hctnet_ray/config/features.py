"""Hand-crafted descriptors, their selection, and the classifier on top."""

from hctnet_ray.config.section import Section


class FeatureSettings(Section):
    pass


class SelectionSettings(Section):
    pass


class MlpSettings(Section):
    pass


class SvmSettings(Section):
    pass
