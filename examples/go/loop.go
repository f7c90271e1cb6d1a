package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrUnavailable means that there is no value, and the source must not be asked: answer 503.
var ErrUnavailable = errors.New("cache: unavailable")

const patience = 15 * time.Second

// Cache reads through Redis.
type Cache struct {
	client *redis.Client
	// Blocked reads have their own pool. In the main one they could take every connection,
	// and hold up the write that they wait for.
	waiting *redis.Client
}

// NewCache opens both pools with the same options.
func NewCache(options redis.Options) *Cache {
	waiting := options
	waiting.ReadTimeout = patience + time.Second
	waiting.MaxRetries = -1
	return &Cache{redis.NewClient(&options), redis.NewClient(&waiting)}
}

// Get returns the key's value, from load if need be. A nil value means "no such row".
func (c *Cache) Get(ctx context.Context, key string, load func() (*string, error)) (*string, error) {
	reply, err := c.client.Do(ctx, "CACHEASIDE.GET", key).Slice()
	if err == nil && reply[0] == "wait" {
		reply, err = c.waiting.Do(ctx, "CACHEASIDE.GET", key, "BLOCK", patience.Milliseconds()).Slice()
	}
	if err != nil {
		return nil, err
	}
	status, token := reply[0], reply[2]
	if status == "wait" || status == "unavailable" {
		return nil, fmt.Errorf("%w: %q: %s", ErrUnavailable, key, status)
	}
	if token == nil {
		if value, found := reply[1].(string); found {
			return &value, nil
		}
		return nil, nil
	}

	value, err := load()
	var end []any
	switch {
	case err != nil && ctx.Err() != nil: // The caller left; the source is not to blame.
		end = []any{"CACHEASIDE.RELEASE", key, token}
	case err != nil:
		end = []any{"CACHEASIDE.FAIL", key, token}
	case value == nil:
		end = []any{"CACHEASIDE.SETNULL", key, "TOKEN", token}
	default:
		end = []any{"CACHEASIDE.SET", key, *value, "TOKEN", token}
	}
	// Stored or fenced, the value is right for this caller.
	if err := c.client.Do(context.WithoutCancel(ctx), end...).Err(); err != nil {
		log.Printf("cache: ending the load of %q: %v", key, err)
	}
	return value, err
}
