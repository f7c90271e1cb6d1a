package io.cacheaside.internal.view;

import java.util.function.BooleanSupplier;

/** What a session had changed in memory, and not in the database, when a load began. */
public interface Unsaved {
  Unsaved NOTHING = result -> () -> true;
  Unsaved ANYTHING = result -> () -> false;

  /** Says, whenever it is asked, whether the database has all that a load with this result saw. */
  BooleanSupplier watch(Object result);

  default boolean isSaved(Object result) {
    return watch(result).getAsBoolean();
  }

  default Unsaved and(Unsaved other) {
    return result -> {
      BooleanSupplier one = watch(result);
      BooleanSupplier two = other.watch(result);
      return () -> one.getAsBoolean() && two.getAsBoolean();
    };
  }
}
