"""Protobuf messages built at run time, in a private pool.

Generated code would pin a protobuf version, and clash with TensorFlow's copy of the same types.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def build_messages(package: str, messages: dict[str, str]) -> dict[str, Any]:
    """Classes for `{message: "[*]type name number [oneof], ..."}`; * marks a repeated field.

    They are proto2, which keeps a field's presence and puts up with text that is not UTF-8.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for spec in fields.split(","):
            kind, field_name, number, *oneof = spec.split()
            field = message.field.add(name=field_name, number=int(number))
            field.label = _Field.LABEL_REPEATED if kind[0] == "*" else _Field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            if oneof:
                if not message.oneof_decl:
                    message.oneof_decl.add(name=oneof[0])
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in messages
    }


def text(value: str | bytes) -> str:
    """A proto2 string field, which arrives as bytes when it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
