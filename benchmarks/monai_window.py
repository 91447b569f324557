"""Times MONAI's lung_nodule_ct_detection network on one input. Run by `analysis.py`,
in MONAI's own environment.

The architecture is the bundle's. Its speed does not depend on its weights, so they are random.
"""

import sys
import time

import torch
from monai.apps.detection.networks.retinanet_network import RetinaNet, resnet_fpn_feature_extractor
from monai.networks.nets.resnet import resnet50

backbone = resnet50(
    spatial_dims=3, n_input_channels=1, conv1_t_stride=(2, 2, 1), conv1_t_size=(7, 7, 7)
)
features = resnet_fpn_feature_extractor(backbone, 3, False, (1, 2), None)
network = RetinaNet(
    3, num_classes=1, num_anchors=3, feature_extractor=features, size_divisible=(16, 16, 8)
).eval()
with torch.inference_mode():
    network(torch.rand(1, 1, 32, 32, 32))
    window = torch.rand(1, 1, *map(int, sys.argv[1:]))
    started = time.perf_counter()
    network(window)
print(time.perf_counter() - started)
