// This program puts the loop in loop.go through its cases, and fails if one goes wrong.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func expect(holds bool, what string) {
	if !holds {
		log.Fatal("not true: ", what)
	}
}

func row(value string) (*string, error) { return &value, nil }

func main() {
	options := must(redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://127.0.0.1:6379")))
	options.PoolSize = 4
	cache, ctx := NewCache(*options), context.Background()
	prefix := "example:" + rand.Text() + ":"
	read := func(key string, load func() (*string, error)) (*string, error) {
		return cache.Get(ctx, prefix+key, load)
	}
	errSource := errors.New("the source failed")
	broken := func() (*string, error) { return nil, errSource }

	var loads atomic.Int32
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			value := must(read("hot", func() (*string, error) {
				time.Sleep(100 * time.Millisecond)
				return row(fmt.Sprint("load ", loads.Add(1)))
			}))
			expect(*value == "load 1", "50 callers share one load")
		})
	}
	callers.Wait()

	must(read("absent", func() (*string, error) { return nil, nil }))
	expect(must(read("absent", broken)) == nil, "a missing row is cached")

	must(read("raced", func() (*string, error) {
		must(cache.client.Do(ctx, "CACHEASIDE.INVALIDATE", prefix+"raced").Result())
		return row("old")
	}))
	value := must(read("raced", func() (*string, error) { return row("new") }))
	expect(*value == "new", "a load that raced an invalidation is not cached")

	_, err := read("broken", broken)
	status := must(cache.client.Do(ctx, "CACHEASIDE.PEEK", prefix+"broken").Slice())[0]
	expect(errors.Is(err, errSource) && status == "miss", "a failure is returned, and not cached")

	token := must(cache.client.Do(ctx, "CACHEASIDE.GET", prefix+"refused").Slice())[2]
	must(cache.client.Do(ctx, "CACHEASIDE.FAIL", prefix+"refused", token, "BACKOFF", 60000).Result())
	_, err = read("refused", broken)
	expect(errors.Is(err, ErrUnavailable), "a back-off keeps callers from the source")

	fmt.Println("go-redis: ok")
}
