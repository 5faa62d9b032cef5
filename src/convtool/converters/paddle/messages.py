"""The protobuf messages of Paddle's legacy format, with the fields that inference needs."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number type name"; a star marks a repeated one. Text is read as bytes, because
# proto2 does not promise UTF-8.
_MESSAGES = {
    "Program": "1 Block* blocks",
    "Block": "3 Variable* variables, 4 Op* ops",
    "Variable": "1 bytes name, 2 Type type, 3 bool persistable",
    "Type": "1 int32 kind, 3 Dense dense",
    "Dense": "1 Tensor tensor",
    "Tensor": "1 int32 dtype, 2 int64* dims",
    "Op": "1 Slot* inputs, 2 Slot* outputs, 3 bytes type, 4 Attribute* attributes",
    "Slot": "1 bytes name, 2 bytes* variables",
    "Attribute": "1 bytes name, 2 int32 kind, 3 int32 int, 4 float float, 5 bytes string,"
    " 6 int32* ints, 7 float* floats, 8 bytes* strings, 10 bool bool, 11 bool* bools,"
    " 12 int32 block, 13 int64 long, 14 int32* blocks, 15 int64* longs, 16 double* doubles,"
    " 17 bytes variable, 18 bytes* variables, 19 double double, 20 Scalar scalar,"
    " 21 Scalar* scalars",
    "Scalar": "1 int32 kind, 2 bool bool, 3 int64 long, 4 double double",
}


def _message_classes(*names: str) -> list[Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


ProgramDesc, TensorDesc = _message_classes("Program", "Tensor")
