package service;

import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import reactor.core.publisher.Mono;

/** R2DBC transactions around cached methods. */
@Service
@Transactional("reactiveTransactions")
public class ReactiveOrders {
  private final ReactiveNames names;
  private final Checkpoints checkpoints;

  ReactiveOrders(ReactiveNames names, Checkpoints checkpoints) {
    this.names = names;
    this.checkpoints = checkpoints;
  }

  public Mono<Void> rename(long id, String name) {
    return names.rename(id, name).then(checkpoints.passLater(Point.WRITTEN, id));
  }

  public Mono<String> renameReadAndFail(long id, String name, boolean sync) {
    return names
        .rename(id, name)
        .then(find(id, sync))
        .flatMap(seen -> Mono.error(new IllegalStateException(seen)));
  }

  public Mono<String> readTwice(long id, boolean sync) {
    return names
        .findUncached(id)
        .then(checkpoints.passLater(Point.CALLING, id))
        .then(find(id, sync));
  }

  private Mono<String> find(long id, boolean sync) {
    return Mono.defer(() -> sync ? names.findSync(id) : names.find(id));
  }
}
