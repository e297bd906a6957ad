using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using UnityEngine;

namespace StandIn
{
    /// <summary>
    /// The stand-in engine's frame: FixedUpdate, Update, coroutines, destruction, as the traces had it.
    /// It can play again and again with statics left as they were, like the Editor without domain reload.
    /// </summary>
    public static class World
    {
        sealed class Routine
        {
            public MonoBehaviour Owner;
            public IEnumerator Body;
            public int LastFrame;
        }

        internal static readonly List<MonoBehaviour> Behaviours = new List<MonoBehaviour>();
        static readonly List<Routine> s_Routines = new List<Routine>();
        static readonly List<GameObject> s_Doomed = new List<GameObject>();

        public static int Frame { get; private set; }
        public static bool Quitting { get; set; }

        /// <summary>Takes a level and a text.</summary>
        public static Action<string, string> Log { get; set; }

        /// <summary>Trades one message with Python, or gives null once Python has gone. Null if there is no Python.</summary>
        public static Func<byte[], byte[]> Exchange { get; set; }

        public static void Play(Assembly[] scripts, Action loadScene, int frames)
        {
            Frame = 0;
            Quitting = false;
            Initialize(scripts);
            loadScene();
            while (!Quitting && Frame < frames)
            {
                Frame++;
                Broadcast("FixedUpdate");
                Broadcast("Update");
                foreach (var routine in s_Routines.ToArray())
                {
                    Resume(routine);
                }
                Sweep();
            }
            Application.RaiseQuitting();
            foreach (var behaviour in Behaviours.ToArray())
            {
                DestroyLater(behaviour.gameObject);
            }
            Sweep();
        }

        internal static void StartCoroutine(MonoBehaviour owner, IEnumerator body)
        {
            var routine = new Routine { Owner = owner, Body = body, LastFrame = -1 };
            s_Routines.Add(routine);
            Resume(routine);
        }

        internal static void StopCoroutines(MonoBehaviour owner) => s_Routines.RemoveAll(each => ReferenceEquals(each.Owner, owner));

        internal static void DestroyLater(UnityEngine.Object target)
        {
            var doomed = (GameObject)target;
            // Its components are switched off at once, one by one. It stays active, so its coroutines see the frame out.
            foreach (var behaviour in doomed.Descendants().SelectMany(each => each.GetComponents<MonoBehaviour>()).ToArray())
            {
                behaviour.enabled = false;
            }
            s_Doomed.AddRange(doomed.Descendants());
        }

        /// <summary>An exception ends one callback, and the engine goes on.</summary>
        internal static void Logged(Action callback)
        {
            try
            {
                callback();
            }
            catch (Exception error)
            {
                Debug.LogException(error);
            }
        }

        static void Initialize(Assembly[] scripts)
        {
            var due =
                from type in scripts.SelectMany(assembly => assembly.GetTypes())
                from method in type.GetMethods(BindingFlags.Static | BindingFlags.NonPublic)
                from mark in method.GetCustomAttributes<RuntimeInitializeOnLoadMethodAttribute>()
                orderby mark.LoadType == RuntimeInitializeLoadType.BeforeSceneLoad
                select method;
            foreach (var method in due)
            {
                method.Invoke(null, null);
            }
        }

        static void Broadcast(string message)
        {
            foreach (var behaviour in Behaviours.ToArray())
            {
                if (behaviour.isActiveAndEnabled)
                {
                    behaviour.Send(message);
                }
            }
        }

        static void Resume(Routine routine)
        {
            if (routine.LastFrame == Frame || !s_Routines.Contains(routine))
            {
                return;
            }
            routine.LastFrame = Frame;
            var waits = false;
            Logged(() => waits = routine.Body.MoveNext());
            if (!waits)
            {
                s_Routines.Remove(routine);
            }
        }

        static void Sweep()
        {
            foreach (var doomed in s_Doomed.Distinct().ToArray())
            {
                foreach (var behaviour in doomed.GetComponents<MonoBehaviour>())
                {
                    behaviour.StopAllCoroutines();
                    behaviour.Send("OnDestroy");
                    Behaviours.RemoveAll(each => ReferenceEquals(each, behaviour));
                }
                doomed.Components.ForEach(component => component.Destroyed = true);
                doomed.Destroyed = true;
            }
            s_Doomed.Clear();
        }
    }
}
