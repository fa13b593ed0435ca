"""The layers of SSD, Faster R-CNN and R-FCN. Each module is a plugin of its own."""
