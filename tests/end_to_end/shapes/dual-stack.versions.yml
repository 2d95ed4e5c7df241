images/base/kernel_args: [iommu=pt, "console=ttyS0,115200"]
