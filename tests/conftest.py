import os

# Keras needs a backend, and PyTorch is the one that the other tests use.
os.environ.setdefault("KERAS_BACKEND", "torch")

# What these test is the same on every instruction path.
_ONCE = {"cli", "cluster", "docs", "frames", "keras", "onnx", "sklearn", "storage", "tables", "torch"}
_ONCE |= {"data_distance", "trusting", "refine"}
_ONCE |= {"result_views", "explaining_command"}
_ONCE |= {"layout", "large_analyses", "symbolic", "onnx_graphs", "keras_graphs", "keras_2", "keras_formats"}
_ONCE |= {"graph_commands", "pipelines", "embeddings", "category_commands"}
_ONCE |= {"table_forms", "workbooks", "flag_names", "build", "graph_structure", "formulas", "model_files"}
_ONCE |= {"weight_files", "torch_graphs", "torch_programs", "jax", "tensor_arguments", "cuda", "cuda_device"}
_ONCE |= {"labels", "held_columns", "whole_outputs", "domains_of_imports", "damaged_networks", "training_rows"}


def pytest_addoption(parser):
    parser.addoption("--core-only", action="store_true", help="leave out what does not depend on the instruction path")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--core-only") and collection_path.stem.removeprefix("test_") in _ONCE) or None
