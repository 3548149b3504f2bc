"""Protobuf, with message classes built from the registry's schema instead of generated code."""

import base64
import re
import subprocess
import sys
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# Importing it loads the files that a schema may import without a reference into the default descriptor pool.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from core.fields.kinds import FieldKind
from handbook.formats.logical_types import BASE64, build_logical_node
from handbook.formats.schema_nodes import Deserializer, Document, SchemaNode

ROOT_FILE_NAME = "refdesk-message.proto"
COMPILER_TIMEOUT_SECONDS = 60

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_KIND_BY_CPP_TYPE = {
    **dict.fromkeys([FieldDescriptor.CPPTYPE_INT32, FieldDescriptor.CPPTYPE_INT64], FieldKind.INTEGER),
    **dict.fromkeys([FieldDescriptor.CPPTYPE_UINT32, FieldDescriptor.CPPTYPE_UINT64], FieldKind.INTEGER),
    **dict.fromkeys([FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE], FieldKind.FLOAT),
    **dict.fromkeys([FieldDescriptor.CPPTYPE_STRING, FieldDescriptor.CPPTYPE_ENUM], FieldKind.TEXT),
    FieldDescriptor.CPPTYPE_BOOL: FieldKind.BOOLEAN,
}

# By name, and each after those that it imports.
type Files = dict[str, FileDescriptorProto]


def compile_schema(text: str, references: dict[str, str]) -> Deserializer:
    pool, root_file = build_descriptor_pool(text, references)

    @lru_cache(maxsize=100)
    def get_message_type(indexes: tuple[int, ...]) -> tuple[Any, SchemaNode]:
        message_types, names = root_file.message_type, [root_file.package]
        for index in indexes:
            names.append(message_types[index].name)
            message_types = message_types[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(filter(None, names)))
        return GetMessageClass(descriptor), _build_message_node(descriptor, {})

    def deserialize(payload: bytes) -> Document:
        # The indexes of the message's type in the file come first. SchemaId reads them after a header.
        schema_id = SchemaId("PROTOBUF")
        body = schema_id.from_bytes(BytesIO(bytes(5) + payload)).read()
        message_class, node = get_message_type(tuple(schema_id.message_indexes or ()))
        message = message_class.FromString(body)
        return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True), node

    return deserialize


def build_descriptor_pool(text: str, references: dict[str, str]) -> tuple[Any, FileDescriptorProto]:
    """Return a pool with the schema `text` and all that it imports, and the schema's own file."""
    files: Files = {}
    for name, file_text in (*references.items(), (ROOT_FILE_NAME, text)):
        _add_file(files, name, file_text)
    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        pool.Add(file)
    return pool, files[ROOT_FILE_NAME]


def _add_file(files: Files, name: str, text: str) -> None:
    """A registry returns a schema as its producer registered it: as source text, or as a descriptor in base64."""
    file = FileDescriptorProto.FromString(base64.b64decode(text)) if BASE64.fullmatch(text) else None
    for imported_name in _IMPORT.findall(text) if file is None else file.dependency:
        _add_standard_file(files, imported_name)
    files[name] = _compile_source(text, files) if file is None else file
    files[name].name = name


def _add_standard_file(files: Files, name: str) -> None:
    try:
        file = FileDescriptorProto.FromString(descriptor_pool.Default().FindFileByName(name).serialized_pb)
    except KeyError:
        return  # Either it is in `files`, or the compiler or the pool reports it.
    for imported_name in file.dependency:
        _add_standard_file(files, imported_name)
    files.setdefault(name, file)


def _compile_source(text: str, imported_files: Files) -> FileDescriptorProto:
    """The compiler runs in another process, since it writes its errors to stderr."""
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / ROOT_FILE_NAME).write_text(text, encoding="utf-8")
        (directory / "imports.pb").write_bytes(FileDescriptorSet(file=imported_files.values()).SerializeToString())
        options = ["--proto_path=.", "--descriptor_set_in=imports.pb", "--descriptor_set_out=output.pb"]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, ROOT_FILE_NAME]
        compiled = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, timeout=COMPILER_TIMEOUT_SECONDS, check=False
        )
        if compiled.returncode:
            raise ValueError(compiled.stderr.strip())
        return FileDescriptorSet.FromString((directory / "output.pb").read_bytes()).file[0]


def _build_message_node(descriptor: Any, messages: dict[str, dict[str, SchemaNode]]) -> SchemaNode:
    """`messages` holds the fields of each message type so far, since a type may contain itself."""
    if node := build_logical_node(descriptor.full_name):
        return node
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return SchemaNode(_KIND_BY_CPP_TYPE[descriptor.fields[0].cpp_type])
    if descriptor.full_name not in messages:
        fields = messages[descriptor.full_name] = {}
        fields |= {field.name: _build_field_node(field, messages) for field in descriptor.fields}
    return SchemaNode(fields=messages[descriptor.full_name])


def _build_field_node(field: Any, messages: dict[str, dict[str, SchemaNode]]) -> SchemaNode:
    if field.is_repeated:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        return SchemaNode(FieldKind.TRANSLATIONS if is_map else None)
    if field.message_type:
        return _build_message_node(field.message_type, messages)
    # A field without presence is still nullable here, since "" is read as null.
    return SchemaNode(_KIND_BY_CPP_TYPE[field.cpp_type])
