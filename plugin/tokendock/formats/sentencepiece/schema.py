"""The fields of a sentencepiece model that we read or change. protobuf keeps the others.

sentencepiece's own schema loads only on the newest protobuf, which TensorRT-LLM 1.4 forbids.
transformers' copy takes the same name in protobuf's global pool, and so breaks whoever imports
sentencepiece's later. This one has a pool to itself.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_SCHEMA = """
name: "model.proto"
message_type {
  name: "Model"
  field { name: "pieces" number: 1 label: LABEL_REPEATED type_name: "Piece" }
  field { name: "trainer_spec" number: 2 type_name: "Trainer" }
  field { name: "normalizer_spec" number: 3 type_name: "Normalizer" }
  field { name: "denormalizer_spec" number: 5 type_name: "Normalizer" }
}
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type_name: "Type" }
  enum_type {
    name: "Type"
    value { name: "NORMAL" number: 1 }
    value { name: "UNKNOWN" number: 2 }
    value { name: "CONTROL" number: 3 }
    value { name: "USER_DEFINED" number: 4 }
    value { name: "UNUSED" number: 5 }
    value { name: "BYTE" number: 6 }
  }
}
message_type {
  name: "Trainer"
  field { name: "model_type" number: 3 type_name: "Algorithm" }
  field { name: "treat_whitespace_as_suffix" number: 24 type: TYPE_BOOL }
  field { name: "byte_fallback" number: 35 type: TYPE_BOOL }
  field { name: "unk_id" number: 40 type: TYPE_INT32 default_value: "0" }
  field { name: "bos_id" number: 41 type: TYPE_INT32 default_value: "1" }
  field { name: "eos_id" number: 42 type: TYPE_INT32 default_value: "2" }
  field { name: "pad_id" number: 43 type: TYPE_INT32 default_value: "-1" }
  enum_type {
    name: "Algorithm"
    value { name: "UNIGRAM" number: 1 }
    value { name: "BPE" number: 2 }
    value { name: "WORD" number: 3 }
    value { name: "CHAR" number: 4 }
  }
}
message_type {
  name: "Normalizer"
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
  field { name: "remove_extra_whitespaces" number: 4 type: TYPE_BOOL default_value: "true" }
}
"""

_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
ModelProto: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Model"))
Piece: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Piece"))
