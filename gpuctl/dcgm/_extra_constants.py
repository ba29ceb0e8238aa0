"""Constants of the calls that libdcgm exports and its public headers leave out."""

DCGM_EMBEDDED_HANDLE = 0x7FFFFFFF
DCGM_MIG_RECONFIG_DELAY_PROCESSING = 0x1

# dcgmConnectionType_t
DcgmConnectionTypeDomainSocket = 0
DcgmConnectionTypeTcp = 1
DcgmConnectionTypeVsock = 2

# dcgmMigCreate_t
DcgmMigCreateGpuInstance = 0
DcgmMigCreateComputeInstance = 1

dcgmCreateFakeEntities_version2 = 0x02002308
dcgmCreateMigEntity_version1 = 0x01000014
dcgmDeleteMigEntity_version1 = 0x01000010
dcgmInjectFieldValue_version1 = 0x01001018
dcgmSetNvLinkLinkState_version1 = 0x01000018
