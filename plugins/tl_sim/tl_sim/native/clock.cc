#include "clock.h"

namespace model {
namespace {

void join(Ticks& into, const Ticks& other) {
  if (into.size() < other.size()) into.resize(other.size());
  for (size_t agent = 0; agent < other.size(); ++agent) {
    into[agent].ordered = std::max(into[agent].ordered, other[agent].ordered);
    into[agent].fenced = std::max(into[agent].fenced, other[agent].fenced);
  }
}

}  // namespace

// Neighbouring threads run one after another and mostly know the same, so the latest answers are kept.
void Knowledge::acquire(const Clock& clock) {
  static Clock before, added, after;
  if (!clock || clock == seen) return;
  if (seen != before || clock != added) {
    Ticks both = *clock;
    if (seen) join(both, *seen);
    before = seen, added = clock, after = std::make_shared<const Ticks>(std::move(both));
  }
  seen = after;
}

void Knowledge::fence() {
  static Clock before, after;
  own.fenced = own.ordered++;
  if (!seen) return;
  if (seen != before) {
    Ticks all = *seen;
    for (Tick& tick : all) tick.fenced = tick.ordered;
    before = seen, after = std::make_shared<const Ticks>(std::move(all));
  }
  seen = after;
}

void Release::add(const Clock& clock) {
  if (clock && clock != latest) join(ticks, *(latest = clock));
}

void Release::add(Moment moment) {
  if (ticks.size() <= moment.agent) ticks.resize(moment.agent + 1);
  ticks[moment.agent].ordered = moment.epoch;
}

void Release::add(Knowledge& arriver) {
  add(arriver.seen);
  add(arriver.now());
  Tick& tick = ticks[arriver.agent];
  tick.fenced = std::max(tick.fenced, arriver.own.fenced);
  ++arriver.own.ordered;
}

Clock common(const Clock& a, const Clock& b) {
  Ticks both(std::min(a->size(), b->size()));
  for (size_t agent = 0; agent < both.size(); ++agent) {
    both[agent].ordered = std::min((*a)[agent].ordered, (*b)[agent].ordered);
    both[agent].fenced = std::min((*a)[agent].fenced, (*b)[agent].fenced);
  }
  return std::make_shared<const Ticks>(std::move(both));
}

}  // namespace model
