/* A stand-in for libnvidia-ml.so.1. nvml.py builds it and writes its files.
 *
 * Every call looks its answer up in $NVML_STAND_IN/state, whose lines are `DEVICE KEY VALUE`.
 * Device 0 is the driver. A value is text, numbers, `!CODE` for an error, `!hang` or `!crash`.
 * A key that is missing is not supported, and a device's `error` comes before all its keys.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint32_t u32;
typedef uint64_t u64;
typedef uintptr_t Device;

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { DRIVER = 0, LINE = 8192, INSTANCES = 7, PAUSE_US = 10000, EVENT_PAUSE_US = 100000 };

#define TRY(call) do { int code = (call); if (code) return code; } while (0)

static FILE *open_file(const char *name) {
    char path[LINE];
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
    FILE *file = fopen(path, "r");
    if (!file) abort();
    return file;
}

static int find(Device device, const char *key, char *value) {
    char prefix[64], line[LINE];
    int length = snprintf(prefix, sizeof prefix, "%lu %s ", device, key), found = 0;
    FILE *state = open_file("state");
    while (!found && fgets(line, sizeof line, state)) found = !strncmp(line, prefix, length);
    fclose(state);
    if (found) snprintf(value, LINE, "%.*s", (int)strcspn(line + length, "\n"), line + length);
    return found;
}

static int look_up(Device device, const char *key, char *value) {
    for (;; usleep(PAUSE_US)) {
        if (!find(device, "error", value) && !find(device, key, value)) return NOT_SUPPORTED;
        if (!strcmp(value, "!crash")) raise(SIGKILL);
        if (strcmp(value, "!hang")) return value[0] == '!' ? atoi(value + 1) : SUCCESS;
    }
}

static int text(Device device, const char *key, char *out, u32 size) {
    char value[LINE];
    TRY(look_up(device, key, value));
    snprintf(out, size, "%s", value);
    return SUCCESS;
}

static int wide(Device device, const char *key, u64 *out) {
    char value[LINE];
    TRY(look_up(device, key, value));
    *out = strtoull(value, NULL, 10);
    return SUCCESS;
}

static int narrow(Device device, const char *key, u32 *out) {
    u64 value;
    TRY(wide(device, key, &value));
    *out = value;
    return SUCCESS;
}

/* The driver and its devices */

int nvmlInitWithFlags(u32 flags) { u32 count; return narrow(DRIVER, "count", &count); }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "an error of the stand-in"; }
int nvmlDeviceGetCount_v2(u32 *count) { return narrow(DRIVER, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(u32 index, Device *device) {
    char uuid[LINE];
    *device = 100 * (index + 1);
    return look_up(*device, "uuid", uuid);
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device card, u32 index, Device *device) {
    char uuid[LINE];
    *device = card + 1 + index;
    return find(*device, "uuid", uuid) ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetMaxMigDeviceCount(Device d, u32 *out) { *out = INSTANCES; return SUCCESS; }
int nvmlDeviceGetGpuInstanceId(Device d, u32 *out) { *out = d % 100; return SUCCESS; }
int nvmlDeviceGetMigMode(Device d, u32 *now, u32 *pending) { return narrow(d, "mig", now); }
int nvmlDeviceGetUUID(Device d, char *out, u32 size) { return text(d, "uuid", out, size); }
int nvmlDeviceGetName(Device d, char *out, u32 size) { return text(d, "name", out, size); }
int nvmlDeviceGetMinorNumber(Device d, u32 *out) { return narrow(d, "minor", out); }

typedef struct { char old_id[16]; u32 domain, bus, device, ids[2]; char id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Device d, Pci *out) { return narrow(d, "bus", &out->bus); }

/* Figures */

int nvmlDeviceGetUtilizationRates(Device d, u32 *out) { return narrow(d, "utilization", out); }
int nvmlDeviceGetTemperature(Device d, u32 at, u32 *out) { return narrow(d, "temperature", out); }
int nvmlDeviceGetTemperatureV(Device d, u32 *out) { return narrow(d, "temperature_v", out + 2); }
int nvmlDeviceGetPowerUsage(Device d, u32 *out) { return narrow(d, "power", out); }
int nvmlDeviceGetEnforcedPowerLimit(Device d, u32 *out) { return narrow(d, "power_limit", out); }
int nvmlDeviceGetTotalEnergyConsumption(Device d, u64 *out) { return wide(d, "energy", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Device d, u64 *out) { return wide(d, "throttle", out); }

int nvmlDeviceGetTotalEccErrors(Device d, u32 uncorrected, u32 counter, u64 *out) {
    return wide(d, uncorrected ? "ecc_uncorrected" : "ecc_corrected", out);
}

typedef struct { u64 total, free, used; } Memory;
int nvmlDeviceGetMemoryInfo(Device d, Memory *out) {
    u64 reserved = 0;
    TRY(wide(d, "memory_total", &out->total));
    TRY(wide(d, "memory_used", &out->used));
    wide(d, "memory_reserved", &reserved);
    out->used += reserved;
    out->free = out->total - out->used;
    return SUCCESS;
}

typedef struct { u32 version; u64 total, reserved, free, used; } Memory2;
int nvmlDeviceGetMemoryInfo_v2(Device d, Memory2 *out) {
    TRY(wide(d, "memory_total", &out->total));
    TRY(wide(d, "memory_used", &out->used));
    TRY(wide(d, "memory_reserved", &out->reserved));
    out->free = out->total - out->used - out->reserved;
    return SUCCESS;
}

/* Processes: a list is its length, then pairs of a PID and a figure. */

typedef struct { u32 pid; u64 memory; u32 gpu_instance, compute_instance; } Process;
static int processes(Device d, const char *key, u32 *count, Process *out) {
    char value[LINE], *next;
    TRY(look_up(d, key, value));
    u32 room = *count;
    *count = strtoul(value, &next, 10);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (u32 i = 0; i < *count; i++) {
        out[i].pid = strtoul(next, &next, 10);
        out[i].memory = strtoull(next, &next, 10);
    }
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device d, u32 *count, Process *out) {
    return processes(d, "processes", count, out);
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device d, u32 *count, Process *out) {
    return processes(d, "processes_v2", count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device d, u32 *count, Process *out) {
    return processes(d, "graphics_processes", count, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device d, u32 *count, Process *out) {
    return processes(d, "mps_processes", count, out);
}

typedef struct { u32 pid; u64 microseconds; u32 sm, memory, encoder, decoder; } ProcessSample;
int nvmlDeviceGetProcessUtilization(Device d, ProcessSample *out, u32 *count, u64 since) {
    char value[LINE], *next;
    TRY(look_up(d, "process_utilization", value));
    u32 room = *count;
    *count = strtoul(value, &next, 10);
    if (!*count) return NOT_FOUND;
    if (*count > room) return INSUFFICIENT_SIZE;
    for (u32 i = 0; i < *count; i++) {
        out[i].pid = strtoul(next, &next, 10);
        out[i].sm = strtoul(next, &next, 10);
        out[i].microseconds = since + 1;
    }
    return SUCCESS;
}

/* GPU performance monitoring: a sample remembers only whose it is. */

int nvmlGpmQueryDeviceSupport(Device d, u32 *out) {
    char value[LINE];
    out[1] = find(d, "gpm", value);
    return SUCCESS;
}

int nvmlGpmSampleAlloc(Device **out) { *out = calloc(1, sizeof(Device)); return SUCCESS; }
int nvmlGpmSampleFree(Device *sample) { free(sample); return SUCCESS; }

int nvmlGpmSampleGet(Device d, Device *sample) {
    u32 supported;
    *sample = d;
    return narrow(d, "gpm", &supported);
}

int nvmlGpmMigSampleGet(Device d, u32 instance, Device *sample) {
    TRY(nvmlGpmSampleGet(d, sample));
    *sample = d + instance;
    return SUCCESS;
}

typedef struct { u32 id; int code; double value; char *names[3]; } Metric;
typedef struct { u32 version, count; Device *earlier, *later; Metric metrics[]; } MetricRequest;
int nvmlGpmMetricsGet(MetricRequest *request) {
    if (*request->earlier != *request->later) abort();
    for (Metric *it = request->metrics; it < request->metrics + request->count; it++) {
        u32 percent = 0;
        const char *key = it->id == 1 ? "gpm_utilization" : it->id == 2 ? "sm_activity" : "none";
        it->code = narrow(*request->later, key, &percent);
        it->value = percent;
    }
    return SUCCESS;
}

/* XID errors: lines of `DEVICE CODE INSTANCE`, added to the file `xids` after the set was made. */

typedef struct { FILE *xids; u64 cards; } EventSet;
int nvmlEventSetCreate(EventSet **set) {
    *set = calloc(1, sizeof(EventSet));
    (*set)->xids = open_file("xids");
    return fseek((*set)->xids, 0, SEEK_END);
}

int nvmlDeviceRegisterEvents(Device d, u64 types, EventSet *set) {
    u32 supported;
    TRY(narrow(d, "events", &supported));
    set->cards |= 1ull << d / 100;
    return SUCCESS;
}

typedef struct { Device device; u64 type, data; u32 gpu_instance, compute_instance; } Event;
int nvmlEventSetWait_v2(EventSet *set, Event *out, u32 milliseconds) {
    char line[LINE];
    out->type = 8;
    for (u64 waited = 0; waited <= 1000ull * milliseconds; waited += EVENT_PAUSE_US) {
        clearerr(set->xids);
        while (fgets(line, sizeof line, set->xids)) {
            sscanf(line, "%lu %lu %u", &out->device, &out->data, &out->gpu_instance);
            if (set->cards & 1ull << out->device / 100) return SUCCESS;
        }
        usleep(EVENT_PAUSE_US);
    }
    return TIMEOUT;
}
