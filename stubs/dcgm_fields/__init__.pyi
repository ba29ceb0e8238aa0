"""Types for the `dcgm_fields` that `gpuctl.compat.install()` provides."""

from ctypes import *
from ctypes import Structure, c_uint32
from typing import Any

import dcgm_structs as dcgm_structs

from gpuctl.dcgm import c_dcgm_field_output_format_t as c_dcgm_field_output_format_t
from gpuctl.dcgm._field_ids import *

# Before the star import, so that a type checker takes these.
DCGM_FT_BINARY: str
DCGM_FT_DOUBLE: str
DCGM_FT_INT64: str
DCGM_FT_STRING: str
DCGM_FT_TIMESTAMP: str

from gpuctl.dcgm._constants import *  # type: ignore[assignment]  # noqa: E402

SHORTNAME_LENGTH: int
TAG_LENGTH: int
UNIT_LENGTH: int
c_dcgm_field_eid_t = c_uint32
_PrintableStructure = dcgm_structs._PrintableStructure

class c_dcgm_field_meta_t(Structure):
    fieldId: int
    fieldType: str
    size: int
    tag: str
    scope: int
    nvmlFieldId: int
    entityLevel: int
    valueFormat: c_dcgm_field_output_format_t | None

def dcgmFP(name: str) -> Any: ...
def DcgmFieldsInit() -> None: ...
def DcgmFieldGetById(fieldId: int) -> c_dcgm_field_meta_t | None: ...
def DcgmFieldGetByTag(tag: str) -> c_dcgm_field_meta_t | None: ...
def DcgmFieldGetTagById(fieldId: int) -> str | None: ...
def DcgmFieldGetIdByTag(fieldTag: str) -> int | None: ...
