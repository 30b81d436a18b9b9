"""The part of TensorFlow's GraphDef that the importer reads, declared here so that reading needs no TensorFlow."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

# Each field is "number name type". A * makes it repeated, and a ? one of several of which at most one is set.
# A map is read as the list of entries that it is stored as.
MESSAGES = {
    "GraphDef": "1 node *NodeDef, 2 library FunctionDefLibrary, 4 versions VersionDef",
    "VersionDef": "1 producer int32",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 5 attr *AttrEntry",
    "AttrEntry": "1 key string, 2 value AttrValue",
    "AttrValue": "1 list ?ListValue, 2 s ?bytes, 3 i ?int64, 4 f ?float, 5 b ?bool, 6 type ?DataType, "
    "7 shape ?TensorShapeProto, 8 tensor ?TensorProto, 9 placeholder ?string, 10 func ?NameAttrList",
    "ListValue": "2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *DataType, 7 shape *TensorShapeProto, "
    "8 tensor *TensorProto, 9 func *NameAttrList",
    "NameAttrList": "1 name string",
    "TensorShapeProto": "2 dim *Dim, 3 unknown_rank bool",
    "Dim": "1 size int64",
    "TensorProto": "1 dtype DataType, 2 tensor_shape TensorShapeProto, 4 tensor_content bytes, 5 float_val *float, "
    "6 double_val *double, 7 int_val *int32, 8 string_val *bytes, 10 int64_val *int64, 11 bool_val *bool, "
    "13 half_val *int32, 16 uint32_val *uint32, 17 uint64_val *uint64",
    "FunctionDefLibrary": "1 function *FunctionDef",
    "FunctionDef": "1 signature OpDef, 3 node_def *NodeDef, 4 ret *RetEntry, 6 control_ret *RetEntry",
    "RetEntry": "1 key string, 2 value string",
    "OpDef": "1 name string, 2 input_arg *ArgDef, 3 output_arg *ArgDef",
    "ArgDef": "1 name string",
}
_TYPE_NAMES = (
    "invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16 "
    "quint16 uint16 complex128 half resource variant uint32 uint64"
)
DATA_TYPES = tuple(_TYPE_NAMES.split())  # by number
REFERENCE = 100  # added to the number of a type, for a TF1 variable of it


def _declare() -> Any:
    file = FileDescriptorProto(name="graph_def.proto", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        enum.value.add(name=f"DT_{name.upper()}", number=number)
        enum.value.add(name=f"DT_{name.upper()}_REF", number=number + REFERENCE)
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name, oneof_decl=[{"name": "value"}] if "?" in fields else [])
        for tag, field_name, kind in map(str.split, fields.split(",")):
            label = Field.LABEL_REPEATED if kind[0] == "*" else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(tag), label=label)
            if kind[0] == "?":
                field.oneof_index = 0
            if (kind := kind.lstrip("*?")).islower():
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = Field.TYPE_MESSAGE if kind in MESSAGES else Field.TYPE_ENUM, f".{kind}"
    pool = descriptor_pool.DescriptorPool()  # of its own, so that it cannot clash with TensorFlow's
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("GraphDef"))


GraphDef = _declare()
