// Happens-before, as vector clocks.
//
// An agent is a thread of the cluster, or something that completes background work, such as a barrier.
// Its epoch rises whenever it signals others. Clocks never change, so the many threads that leave one
// barrier share one clock.
#pragma once
#include <memory>
#include <vector>

#include "device.h"

namespace model {

struct Tick {
  u32 ordered = 0;  // the agent's latest epoch that is known to be over
  u32 fenced = 0;  // the latest that also came before a fence towards the asynchronous units
};
using Ticks = std::vector<Tick>;
using Clock = std::shared_ptr<const Ticks>;

struct Moment {
  u32 agent = 0, epoch = 0;
};
constexpr u32 NOBODY = ~0u;

// What one agent knows to have happened.
struct Knowledge {
  u32 agent = NOBODY;
  Tick own = {1, 0};
  Clock seen;

  Tick about(u32 other) const { return seen && other < seen->size() ? (*seen)[other] : Tick{}; }
  Moment now() const { return {agent, own.ordered}; }
  bool follows(Moment then) const { return then.epoch <= (then.agent == agent ? own : about(then.agent)).ordered; }
  bool follows_fenced(Moment then) const {
    return then.epoch <= about(then.agent).fenced || (then.agent == agent && then.epoch <= own.fenced);
  }
  void acquire(const Clock& clock);
  void fence();
};

// Collects what those who arrive somewhere know, for those who wait there.
class Release {
 public:
  void add(Knowledge& arriver);
  void add(const Clock& clock);
  void add(Moment moment);
  Clock clock() const { return std::make_shared<const Ticks>(ticks); }

 private:
  Ticks ticks;
  Clock latest;
};

// What both clocks know.
Clock common(const Clock& a, const Clock& b);

}  // namespace model
