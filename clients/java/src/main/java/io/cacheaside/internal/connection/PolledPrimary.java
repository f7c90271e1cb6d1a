package io.cacheaside.internal.connection;

import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.springframework.util.Assert;

/**
 * Finds the one primary by asking every seed, again and again. Each seed's latest answer counts
 * until it fails to give another. The highest epoch wins, and in a tie the primary stays where it
 * is.
 */
abstract class PolledPrimary implements Discovery {
  private final List<Address> seeds;
  private final Map<Address, Claim> claims = new HashMap<>();
  private volatile Address primary;

  /** What one seed says. */
  record Claim(Address primary, long epoch) {}

  PolledPrimary(List<Address> seeds) {
    Assert.notEmpty(seeds, "The connection factory names no server");
    this.seeds = seeds;
  }

  /** Fails if the seed knows of no primary. */
  abstract CompletableFuture<Claim> ask(Node seed);

  @Override
  public List<Address> seeds() {
    return seeds;
  }

  @Override
  public CompletableFuture<?> refresh(Topology topology) {
    return Discovery.firstSuccess(
        seeds.stream()
            .map(
                seed ->
                    ask(topology.node(seed))
                        .whenComplete((claim, error) -> count(seed, claim, topology)))
            .toList());
  }

  private void count(Address seed, Claim claim, Topology topology) {
    synchronized (this) {
      claims.compute(seed, (same, old) -> claim);
      claims.values().stream()
          .max(
              Comparator.comparingLong(Claim::epoch)
                  .thenComparing(one -> one.primary.equals(primary)))
          .ifPresent(best -> primary = best.primary);
    }
    // Outside the lock, so it is repeated if another thread has chosen differently meanwhile.
    for (Address told = null; told != primary; ) {
      told = primary;
      topology.setOwners(told);
    }
  }
}
