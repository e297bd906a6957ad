// The native half of Grpc.Core, as far as a client's unary call needs it, over the system's libgrpc.
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <stdlib.h>
#include <string.h>

// The library and its clock.

void grpcsharp_init(void) { grpc_init(); }
void grpcsharp_shutdown(void) { grpc_shutdown(); }
const char *grpcsharp_version_string(void) { return grpc_version_string(); }
void grpcsharp_redirect_log(void *callback) {}
void grpcsharp_override_default_ssl_roots(const char *roots) {}
void gprsharp_free(void *memory) { gpr_free(memory); }
int gprsharp_sizeof_timespec(void) { return sizeof(gpr_timespec); }
gpr_timespec gprsharp_now(gpr_clock_type clock) { return gpr_now(clock); }
gpr_timespec gprsharp_inf_past(gpr_clock_type clock) { return gpr_inf_past(clock); }
gpr_timespec gprsharp_inf_future(gpr_clock_type clock) { return gpr_inf_future(clock); }
gpr_timespec gprsharp_convert_clock_type(gpr_timespec time, gpr_clock_type clock) { return gpr_convert_clock_type(time, clock); }

// Completion queues.

typedef grpc_completion_queue Queue;
#define FOREVER gpr_inf_future(GPR_CLOCK_REALTIME)

int grpcsharp_sizeof_grpc_event(void) { return sizeof(grpc_event); }
Queue *grpcsharp_completion_queue_create_async(void) { return grpc_completion_queue_create_for_next(NULL); }
Queue *grpcsharp_completion_queue_create_sync(void) { return grpc_completion_queue_create_for_pluck(NULL); }
grpc_event grpcsharp_completion_queue_next(Queue *queue) { return grpc_completion_queue_next(queue, FOREVER, NULL); }
grpc_event grpcsharp_completion_queue_pluck(Queue *queue, void *tag) { return grpc_completion_queue_pluck(queue, tag, FOREVER, NULL); }
void grpcsharp_completion_queue_shutdown(Queue *queue) { grpc_completion_queue_shutdown(queue); }
void grpcsharp_completion_queue_destroy(Queue *queue) { grpc_completion_queue_destroy(queue); }

// Channels. A player makes one, so its arguments are never freed.

grpc_channel_args *grpcsharp_channel_args_create(size_t count) {
    grpc_channel_args *all = malloc(sizeof *all);
    *all = (grpc_channel_args){.num_args = count, .args = calloc(count, sizeof(grpc_arg))};
    return all;
}

void grpcsharp_channel_args_set_string(grpc_channel_args *all, size_t at, const char *key, const char *value) {
    all->args[at] = (grpc_arg){.type = GRPC_ARG_STRING, .key = strdup(key), .value.string = strdup(value)};
}

void grpcsharp_channel_args_set_integer(grpc_channel_args *all, size_t at, const char *key, int value) {
    all->args[at] = (grpc_arg){.type = GRPC_ARG_INTEGER, .key = strdup(key), .value.integer = value};
}

void grpcsharp_channel_args_destroy(grpc_channel_args *all) {}

grpc_channel *grpcsharp_insecure_channel_create(const char *target, grpc_channel_args *arguments) {
    return grpc_channel_create(target, grpc_insecure_credentials_create(), arguments);
}

void grpcsharp_channel_destroy(grpc_channel *channel) { grpc_channel_destroy(channel); }

int grpcsharp_channel_check_connectivity_state(grpc_channel *channel, int connect) {
    return grpc_channel_check_connectivity_state(channel, connect);
}

void grpcsharp_channel_watch_connectivity_state(grpc_channel *channel, int last, gpr_timespec deadline, Queue *queue, void *tag) {
    grpc_channel_watch_connectivity_state(channel, last, deadline, queue, tag);
}

// Metadata. ML-Agents sends none and reads none.

void *grpcsharp_metadata_array_create(size_t capacity) { return calloc(1, sizeof(grpc_metadata_array)); }
size_t grpcsharp_metadata_array_count(void *metadata) { return 0; }
void grpcsharp_metadata_array_destroy_full(void *metadata) { free(metadata); }

// What one call sends and receives.

typedef struct {
    grpc_byte_buffer *request, *reply;
    grpc_metadata_array headers, trailers;
    grpc_status_code status;
    grpc_slice details;
} Batch;

Batch *grpcsharp_batch_context_create(void) { return calloc(1, sizeof(Batch)); }

void grpcsharp_batch_context_reset(Batch *batch) {
    grpc_byte_buffer_destroy(batch->request);
    grpc_byte_buffer_destroy(batch->reply);
    grpc_metadata_array_destroy(&batch->headers);
    grpc_metadata_array_destroy(&batch->trailers);
    grpc_slice_unref(batch->details);
    *batch = (Batch){0};
}

void grpcsharp_batch_context_destroy(Batch *batch) {
    if (batch) grpcsharp_batch_context_reset(batch);
    free(batch);
}

void *grpcsharp_batch_context_recv_initial_metadata(Batch *batch) { return &batch->headers; }
void *grpcsharp_batch_context_recv_status_on_client_trailing_metadata(Batch *batch) { return &batch->trailers; }
int grpcsharp_batch_context_recv_status_on_client_status(Batch *batch) { return batch->status; }

const void *grpcsharp_batch_context_recv_status_on_client_details(Batch *batch, size_t *length) {
    *length = GRPC_SLICE_LENGTH(batch->details);
    return GRPC_SLICE_START_PTR(batch->details);
}

intptr_t grpcsharp_batch_context_recv_message_length(Batch *batch) {
    return batch->reply ? (intptr_t)grpc_byte_buffer_length(batch->reply) : -1;
}

void grpcsharp_batch_context_recv_message_to_buffer(Batch *batch, char *buffer, size_t length) {
    grpc_byte_buffer_reader reader;
    grpc_byte_buffer_reader_init(&reader, batch->reply);
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    memcpy(buffer, GRPC_SLICE_START_PTR(whole), length);
    grpc_slice_unref(whole);
    grpc_byte_buffer_reader_destroy(&reader);
}

// Calls.

grpc_call *grpcsharp_channel_create_call(
    grpc_channel *channel, grpc_call *parent, uint32_t mask, Queue *queue, const char *method, const char *host, gpr_timespec deadline) {
    grpc_slice name = grpc_slice_from_copied_string(method);
    grpc_call *call = grpc_channel_create_call(channel, parent, mask, queue, name, NULL, deadline, NULL);
    grpc_slice_unref(name);
    return call;
}

int grpcsharp_call_start_unary(
    grpc_call *call, Batch *batch, const char *message, size_t length, uint32_t write_flags, void *metadata, uint32_t metadata_flags) {
    grpc_slice bytes = grpc_slice_from_copied_buffer(message, length);
    batch->request = grpc_raw_byte_buffer_create(&bytes, 1);
    grpc_slice_unref(bytes);
    grpc_op steps[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA, .flags = metadata_flags},
        {.op = GRPC_OP_SEND_MESSAGE, .flags = write_flags, .data.send_message = {batch->request}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&batch->headers}},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&batch->reply}},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&batch->trailers, &batch->status, &batch->details}},
    };
    return grpc_call_start_batch(call, steps, sizeof steps / sizeof *steps, batch, NULL);
}

int grpcsharp_call_cancel(grpc_call *call) { return grpc_call_cancel(call, NULL); }
void grpcsharp_call_destroy(grpc_call *call) { grpc_call_unref(call); }
