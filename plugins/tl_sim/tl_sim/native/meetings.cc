// Where threads wait for each other: barriers, shuffles and votes.
#include "scheduler.h"

namespace model {
namespace {

constexpr u32 MAX_THREADS = 1024;
constexpr u32 UNDEFINED = 0x7fbadbad;  // a NaN as float32

// The aligned groups of all widths are the nodes of a binary tree.
Meeting& meeting_of(int width) {
  auto& meetings = self->block->meetings;
  size_t node = (MAX_THREADS + self->index) >> __builtin_ctz(width);
  if (meetings.empty()) meetings.resize(2 * MAX_THREADS);
  return meetings[node];
}

}  // namespace

Group::Group(int width) {
  u32 start = self->index & -width;
  first = &self->block->threads[start];
  size = std::min<int>(width, launch->threads - start);
}

bool meet(int width, const char* what, void* offer, Attendance attendance) {
  Meeting& meeting = meeting_of(width);
  Site here = attendance == Attendance::anywhere ? nullptr : site();
  self->offer = offer;
  if (!meeting.waiting.head) {
    meeting.site = here, meeting.missing = 0;
    for (Thread& thread : Group(width)) meeting.missing += !thread.exited;
  } else if (meeting.site != here) {
    Thread& other = *meeting.waiting.head;
    fault_at(site(), other.waits_at,
             "deadlock: this thread reaches %s while thread %u, which must reach it too, waits at %s", what,
             other.index, other.waits_for);
  }
  if (--meeting.missing) {
    sleep(meeting.waiting, what);
    if (self->offer != &meeting) return false;
    self->offer = offer;
  }
  if (attendance == Attendance::complete) {
    Group group(width);
    for (int lane = 0; lane < width; ++lane)
      if (!group.has(lane))
        fault("%s needs %d threads, but number %d of them has exited or does not exist", what, width, lane);
  }
  return true;
}

void dismiss(int width) { wake(meeting_of(width).waiting); }

void leave_meetings() {
  if (self->block->meetings.empty()) return;
  for (u32 width = 2; width <= MAX_THREADS; width *= 2) {
    Meeting& meeting = meeting_of(width);
    if (!meeting.waiting.head || --meeting.missing) continue;
    Queue leader;
    leader.push(*meeting.waiting.pop());
    leader.head->offer = &meeting;  // tells it that it acts for the others
    wake(leader);
  }
}

void order(const Group& group) {
  Release release;
  for (Thread& thread : group) release.add(thread.knows);
  Clock clock = release.clock();
  for (Thread& thread : group) thread.knows.seen = clock;
}

void open_if_complete(Barrier& barrier, int live) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : live)) return;
  Clock clock = barrier.release.clock();
  for (Thread* leader = barrier.waiting.head; leader; leader = leader->next) {
    Thread* first = leader - leader->index % launch->lanes;
    Thread* end = std::min(first + launch->lanes, &leader->block->threads.back() + 1);
    for (Thread* lane = first; lane < end; ++lane) {
      if (lane->exited || !lane->offer) continue;  // nothing is offered at the grid's barrier
      lane->knows.seen = clock;
      *(bool*)lane->offer = barrier.any;
    }
  }
  barrier.arrived = 0, barrier.any = false;
  wake(barrier.waiting);
}

bool arrive(Barrier& barrier, int warps, const int& live, bool waits, const char* what, bool condition) {
  if (!meet(launch->lanes, what, &condition, Attendance::same_site)) return condition;
  if (barrier.arrived && (warps ? warps : live) != (barrier.expected ? barrier.expected : live))
    fault("%s is told to expect %lld threads, but another warp told it %lld", what,
          (warps ? warps : live) * launch->lanes, (barrier.expected ? barrier.expected : live) * launch->lanes);
  for (Thread& lane : Group(launch->lanes)) {
    barrier.release.add(lane.knows);
    if (!lane.exited) barrier.any |= *(bool*)lane.offer;
  }
  barrier.expected = warps, ++barrier.arrived;
  if (waits) barrier.waiting.push(*self);
  open_if_complete(barrier, live);
  if (waits) suspend(what);
  dismiss(launch->lanes);
  return condition;
}

bool sync_any(bool condition) {
  Block& block = *self->block;
  return arrive(block.barriers[0], 0, block.live_warps, true, "a block-wide barrier", condition);
}

void sync_threads() { sync_any(false); }

void sync_warp() {
  if (!meet(launch->lanes, "a warp barrier", nullptr, Attendance::anywhere)) return;
  order(Group(launch->lanes));
  dismiss(launch->lanes);
}

u32 shuffle(Shuffle mode, int width, u32 value, int lane) {
  struct Offer {
    u32 value;
    int source;
    u32 result;
  };
  int own = self->index % width;
  int source = mode == Shuffle::index  ? lane & (width - 1)
               : mode == Shuffle::xor_ ? own ^ lane
               : mode == Shuffle::up   ? own - lane
                                       : own + lane;
  Offer mine{value, source < 0 || source >= width ? own : source};
  if (!meet(width, "a shuffle", &mine, Attendance::same_site)) return mine.result;
  Group group(width);
  for (int each = 0; each < group.size; ++each) {
    if (!group.has(each)) continue;
    Offer& offer = group.offer<Offer>(each);
    offer.result = group.has(offer.source) ? group.offer<Offer>(offer.source).value : UNDEFINED;
  }
  dismiss(width);
  return mine.result;
}

u64 vote(int width, bool condition) {
  u64 mine = condition;
  if (!meet(width, "a vote", &mine, Attendance::same_site)) return mine;
  Group group(width);
  u64 all = 0;
  for (int lane = 0; lane < group.size; ++lane)
    if (group.has(lane)) all |= group.offer<u64>(lane) << lane;
  for (int lane = 0; lane < group.size; ++lane)
    if (group.has(lane)) group.offer<u64>(lane) = all;
  dismiss(width);
  return mine;
}

int uniform(int value) {
  if (!meet(launch->lanes, "a value that is uniform in the warp", &value, Attendance::same_site)) return value;
  Group group(launch->lanes);
  for (int lane = 0; lane < group.size; ++lane)
    if (group.has(lane) && group.offer<int>(lane) != value)
      fault("a value that should be uniform in the warp is %d here and %d in lane %d", value, group.offer<int>(lane),
            lane);
  dismiss(launch->lanes);
  return value;
}

}  // namespace model
