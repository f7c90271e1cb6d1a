package io.cacheaside.internal.view;

import jakarta.persistence.EntityManager;
import java.util.ArrayList;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.hibernate.Hibernate;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.engine.spi.Status;

/** Looks into Hibernate's sessions. Its own isDirty() can run the application's callbacks. */
final class HibernateSessions {
  private HibernateSessions() {}

  /** Whether it has read nothing yet, and holds no connection. */
  static boolean isEmpty(EntityManager manager) {
    return manager.getDelegate() instanceof SessionImplementor session
        && session.getPersistenceContextInternal().getNumberOfManagedEntities() == 0
        && !session.getJdbcCoordinator().getLogicalConnection().isPhysicallyConnected();
  }

  static Unsaved unsaved(EntityManager manager) {
    if (!(manager.getDelegate() instanceof SessionImplementor session)) {
      return Unsaved.NOTHING;
    }
    PersistenceContext context = session.getPersistenceContextInternal();
    List<BooleanSupplier> changes = new ArrayList<>();
    // Hibernate keeps no copy of a read-only entity, so a change to one cannot be seen.
    Set<Object> unknown = Collections.newSetFromMap(new IdentityHashMap<>());
    for (var pair : context.reentrantSafeEntityEntries()) {
      Object entity = pair.getKey();
      EntityEntry entry = pair.getValue();
      if (entry.getStatus() == Status.READ_ONLY && entry.getPersister().isMutable()) {
        unknown.add(entity);
      } else if (entry.getStatus() == Status.MANAGED) {
        Object[] seen = entry.getPersister().getValues(entity);
        Set<Integer> changed = differences(session, entry, entity, seen);
        if (!changed.isEmpty() || !entry.isExistsInDatabase()) {
          changes.add(() -> isSaved(session, entity, seen, changed));
        }
      }
    }
    context.forEachCollectionEntry(
        (collection, entry) -> {
          if (collection.isDirty()) {
            changes.add(() -> !collection.isDirty());
          }
        },
        false);
    return result ->
        !unknown.contains(Hibernate.isInitialized(result) ? Hibernate.unproxy(result) : result)
            && (changes.isEmpty()
                || session.isOpen() && changes.stream().allMatch(BooleanSupplier::getAsBoolean));
  }

  /** Other properties may differ by now, as saving sets a version or a time stamp. */
  private static boolean isSaved(
      SessionImplementor session, Object entity, Object[] seen, Set<Integer> changed) {
    EntityEntry entry = session.getPersistenceContextInternal().getEntry(entity);
    return entry != null
        && entry.isExistsInDatabase()
        && Collections.disjoint(changed, differences(session, entry, entity, seen));
  }

  /** The properties in which these values differ from those that the database last had. */
  private static Set<Integer> differences(
      SessionImplementor session, EntityEntry entry, Object entity, Object[] values) {
    int[] dirty =
        entry.getLoadedState() == null
            ? null
            : entry.getPersister().findDirty(values, entry.getLoadedState(), entity, session);
    return dirty == null ? Set.of() : IntStream.of(dirty).boxed().collect(Collectors.toSet());
  }
}
